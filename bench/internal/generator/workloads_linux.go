package generator

import (
	"errors"
	"io"
	"maps"
	"net/netip"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// warmUp runs before the counting starts.
	warmUp   = 30 * time.Millisecond
	idleWait = 5 * time.Millisecond
)

// Run says where a workload goes, and for how long.
type Run struct {
	Proxy netip.AddrPort
	Time  time.Duration
	// WarmUp lengthens the time before the counting starts.
	WarmUp time.Duration
	// CPU reads the proxy's CPU clock.
	CPU func() time.Duration
}

// Result is what happened after the warm-up.
type Result struct {
	Elapsed, CPU time.Duration
	// Bytes reached the far end.
	Bytes       int
	Connections int
	// Delays has one entry for each message of a replay, or each ping's round trip.
	Delays []time.Duration
}

// measure repeats step, and then aborts the workload's connections.
func (g *Generator) measure(run Run, step func(*Result) error) (Result, error) {
	defer g.Reset()
	var result Result
	for _, period := range []time.Duration{max(warmUp, run.WarmUp), run.Time} {
		result = Result{Delays: make([]time.Duration, 0, 1<<14)}
		cpu, began := run.CPU(), time.Now()
		// On a busy machine, a short period can pass with nothing through.
		for result.Elapsed < period || result.Bytes+result.Connections+len(result.Delays) == 0 {
			if result.Elapsed > period+patience {
				return Result{}, errors.New("nothing got through the proxy")
			}
			if err := step(&result); err != nil {
				return Result{}, err
			}
			result.Elapsed = time.Since(began)
		}
		result.CPU = run.CPU() - cpu
	}
	return result, nil
}

// Mix is streams, beside connections that each send
// one message and wait for its echo.
type Mix struct {
	Streams, WriteSize int
	// BitsPerSecond paces the streams together, unless it is zero.
	BitsPerSecond     float64
	Pingers, PingSize int
}

// Mixed runs a mix.
func (g *Generator) Mixed(run Run, mix Mix) (Result, error) {
	links, err := g.links(run.Proxy, mix.Streams+mix.Pingers)
	if err != nil {
		return Result{}, err
	}
	handlers := map[int32]func(*Result) error{}
	on := func(fd int, events uint32, handler func(*Result) error) {
		handlers[int32(fd)] = handler
		err = errors.Join(err, g.watch(fd, events))
	}
	began, sent := time.Now(), 0
	for _, l := range links[:mix.Streams] {
		on(l.client, unix.EPOLLOUT, func(*Result) error {
			if mix.BitsPerSecond > 0 && float64(8*sent) > time.Since(began).Seconds()*mix.BitsPerSecond {
				return nil
			}
			n, err := send(l.client, g.payload[:mix.WriteSize])
			sent += n
			return err
		})
		on(l.backend, unix.EPOLLIN, func(result *Result) error {
			n, err := discard(l.backend)
			result.Bytes += n
			return err
		})
	}
	streaming := maps.Clone(handlers)
	for _, l := range links[mix.Streams:] {
		p := &pinger{link: l, message: g.payload[:mix.PingSize]}
		on(l.client, unix.EPOLLIN, p.receive)
		on(l.backend, unix.EPOLLIN, p.echo)
		err = errors.Join(err, p.ping())
	}
	if err != nil {
		return Result{}, err
	}
	// Beside pings, streams take turns at one call a round. Otherwise a ping
	// would spend longer waiting for the generator than for the proxy.
	var due []int32
	return g.measure(run, func(result *Result) error {
		timeout, refill := time.Duration(0), len(due) == 0
		if refill {
			timeout = idleWait
		}
		for _, event := range g.wait(timeout) {
			if streaming[event.Fd] == nil || mix.Pingers == 0 {
				if err := handlers[event.Fd](result); err != nil {
					return err
				}
			} else if refill {
				due = append(due, event.Fd)
			}
		}
		if len(due) == 0 {
			return nil
		}
		next := due[0]
		due = slices.Delete(due, 0, 1)
		return streaming[next](result)
	})
}

type pinger struct {
	link
	message []byte
	sentAt  time.Time
	awaited int
}

func (p *pinger) ping() error {
	p.sentAt, p.awaited = time.Now(), len(p.message)
	_, err := send(p.client, p.message)
	return err
}

func (p *pinger) echo(*Result) error {
	n, err := discard(p.backend)
	if n > 0 {
		_, err = send(p.backend, p.message[:n])
	}
	return err
}

func (p *pinger) receive(result *Result) error {
	n, err := discard(p.client)
	if p.awaited -= n; err != nil || p.awaited > 0 {
		return err
	}
	result.Delays = append(result.Delays, time.Since(p.sentAt))
	return p.ping()
}

// Stream is one connection that sends records, one write each.
type Stream struct {
	RecordSize int
	// PerSecond paces the records, or if it is zero, Window bounds the bytes
	// that have not yet reached the backend.
	PerSecond, Window int
}

// Records runs a stream.
func (g *Generator) Records(run Run, stream Stream) (Result, error) {
	l, err := g.link(run.Proxy)
	if err != nil {
		return Result{}, err
	}
	began, sent, arrived := time.Now(), 0, 0
	due := func() bool {
		if stream.PerSecond == 0 {
			return sent+stream.RecordSize-arrived <= stream.Window
		}
		return float64(sent/stream.RecordSize) <= time.Since(began).Seconds()*float64(stream.PerSecond)
	}
	// This spins, as no timer is fine enough to pace by.
	return g.measure(run, func(result *Result) error {
		if due() {
			n, err := send(l.client, g.payload[:stream.RecordSize])
			if sent += n; err != nil {
				return err
			}
		}
		n, err := discard(l.backend)
		arrived += n
		result.Bytes += n
		return err
	})
}

// Transfer runs one stream in one direction. Unlike the other workloads it
// sleeps in a way that lets other goroutines run, such as a distant path's.
func (g *Generator) Transfer(run Run, toHop bool) (Result, error) {
	l, err := g.link(run.Proxy)
	if err != nil {
		return Result{}, err
	}
	from, to := l.ends(toHop)
	ends := []unix.PollFd{{Fd: int32(from), Events: unix.POLLOUT}, {Fd: int32(to), Events: unix.POLLIN}}
	return g.measure(run, func(result *Result) error {
		runtime.Gosched()
		_, _ = unix.Poll(ends, 1) // Neither call below blocks, so waking early is harmless.
		_, sendErr := send(from, g.payload[:64<<10])
		n, err := discard(to)
		result.Bytes += n
		return errors.Join(sendErr, err)
	})
}

// Churn keeps concurrent connections under way. Each sends its hello, and gets
// a reply and a close.
func (g *Generator) Churn(run Run, concurrent int) (Result, error) {
	const replySize = 64
	defer g.dropArrivals()
	clients := map[int]bool{} // true once the hello is sent
	start := func() error {
		fd, err := g.connect(run.Proxy)
		if err != nil {
			return err
		}
		// On loopback the handshake is usually over already.
		n, err := send(fd, g.nextHello())
		if clients[fd] = n > 0; n == 0 {
			return errors.Join(err, g.watch(fd, unix.EPOLLIN|unix.EPOLLOUT|unix.EPOLLET))
		}
		return g.watch(fd, unix.EPOLLIN|unix.EPOLLET)
	}
	serveClient := func(fd int, result *Result) error {
		if !clients[fd] {
			n, err := send(fd, g.nextHello())
			clients[fd] = n > 0
			return err
		}
		n, err := discard(fd)
		if n > 0 && n != replySize {
			return errors.New("the proxy refused a connection")
		}
		if n > 0 {
			_, err = discard(fd)
		}
		if !errors.Is(err, io.EOF) {
			return err
		}
		result.Connections++
		delete(clients, fd)
		g.close(fd)
		return start()
	}
	serveBackend := func(fd int) (answered bool, err error) {
		n, err := discard(fd)
		if n > 0 {
			_, err = send(fd, g.payload[:replySize])
			g.close(fd)
		}
		return n > 0, err
	}
	admit := func() error {
		for {
			fd, err := g.accept()
			if err != nil {
				return nil
			}
			answered, err := serveBackend(fd)
			if err == nil && !answered {
				err = g.watch(fd, unix.EPOLLIN)
			}
			if err != nil {
				return err
			}
		}
	}

	err := g.watch(g.listener, unix.EPOLLIN)
	defer func() { _ = unix.EpollCtl(g.epoll, unix.EPOLL_CTL_DEL, g.listener, nil) }()
	for range concurrent {
		err = errors.Join(err, start())
	}
	if err != nil {
		return Result{}, err
	}
	return g.measure(run, func(result *Result) (err error) {
		for _, event := range g.wait(idleWait) {
			fd := int(event.Fd)
			if _, isClient := clients[fd]; isClient {
				err = serveClient(fd, result)
			} else if fd == g.listener {
				err = admit()
			} else {
				_, err = serveBackend(fd)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
