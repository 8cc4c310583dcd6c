// Package pump moves bytes between peers and backends, and decides nothing.
//
// Its unit is the [Pair]. A pair begins as a peer's socket, reads the opening
// bytes for its [Owner], dials where the owner says, and then forwards both ways
// until it ends. Each direction is a flow, named by the [Side] that it is read
// from. Nothing is read while a flow holds bytes, which is the back-pressure.
// lifecycle.go has the rule for endings, which both engines follow.
//
// # The tuned engine
//
// [NewTuned] runs pairs on edge-triggered epoll loops, on Linux. An idle pair has
// no goroutine, buffer or pipe, and a stopped loop has every pair in a state that
// can be written down (freeze_linux.go). To follow a pair, read listener_linux.go
// for the accept, pair_linux.go for the opening, dial and close, and flow_linux.go
// for the forwarding. Each kind of tuning is explained in its own file:
//
//	flow_linux.go      copying or splicing, and the size of a move
//	batch_linux.go     a job's stream of small records; conn_batch_linux.go does the same for a relay
//	gather_linux.go    an idle mesh's route updates
//	poller_linux.go    waiting without waking Go's runtime
//	buffers_linux.go   the kernel's buffers, within the budget
//	liveness_linux.go  telling a dead side from one that takes no bytes
//	path.go            what a socket knows of its path, and BBR on a long one
//
// io.Copy is not used, since it holds six descriptors for each connection and
// loses what is in its pipe when interrupted. An eBPF socket map has no
// back-pressure and truncates at a FIN, and io_uring brings no gain here.
//
// # The portable engine
//
// [NewPortable] has two goroutines for each pair, over any [Conn]. It serves
// other systems, tunnelled links and the site end; see portable_pair.go.
//
// # Ownership and locks
//
// A pair and its owner's callbacks belong to whoever has the pair's turn: the
// loop's goroutine in the tuned engine, or the holder of portablePair.mu in the
// portable one. Other goroutines ask for the turn with [Pair.Do]. Locks are taken
// in this order, and any may be skipped:
//
//  1. A pair's turn.
//  2. tunedListener.mu, which a loop holds while it accepts.
//  3. The owner's locks, or a tcpConn's in or out, its connBatch's mu and then its own.
//  4. One of loop.mu, Portable.mu and the budget's.
package pump
