// Package proxy is a TLS passthrough gateway for an Ansible Receptor mesh. It
// reads the server name from each ClientHello, picks a route, and joins the
// peer to one of the route's backends without terminating TLS.
//
//	server, err := proxy.New(proxy.Options{})
//	...
//	defer server.Close()
//	err = server.Apply(proxy.Config{
//		Listeners: []proxy.Listener{{Address: ":443"}},
//		Routes:    []proxy.Route{{Host: "mesh.example.com", Backends: []string{"hop"}}},
//	})
//	...
//	server.Start()
//
// Apply may be called again at any time, and connections stay up.
//
// # A connection's life
//
// The rest of this comment is for those who change the package. An engine in
// internal/pump owns the sockets, as a pair, and moves the bytes. It decides
// nothing: it calls the pair's connection, which takes these steps.
//
//  1. opening.go gathers any PROXY header and the hello, finds the route, and
//     admits the peer against the limits.
//  2. search.go dials the route's backends in turn. While none is up, it holds the peer.
//  3. connection.go has the engine forward, and hears from it of the end. Every
//     end goes through connection.finish, which reports it to the [Record].
//  4. drain.go closes a connection at a deadline, when its route has gone or the
//     server stops, and waits for one that activity.go finds transferring.
//
// A route with a [Handler] leaves the engine after step 1, for handled.go.
// [Conn.DialBackend] then runs the same search from the handler's goroutine.
//
// # Ownership and locks
//
// One goroutine at a time has a connection's turn, and only it moves the
// connection from stage to stage. For passthrough that is the pair's turn, which
// may be an event loop, so nothing on it may block. For a handler it is whoever
// holds Conn.turn. Other goroutines read under connection.mu, and ask for a
// change with connection.interrupt or connection.wake.
//
// Locks are taken in this order, and any may be skipped:
//
//  1. Server.control. A hand-over holds it, and then every pair's turn.
//  2. A connection's turn.
//  3. connection.mu.
//  4. One of Server.registry, Conn.mu, or those inside the gate, a queue, a
//     backend and the record.
//
// The route table needs none: it never changes, and Apply swaps in a new one.
package proxy
