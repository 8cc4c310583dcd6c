package tunnel

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/tunnel/resume"
	"github.com/meshgate/meshgate/proxy"
)

// A stream is read through a small buffer until a read fills it, since most links are idle.
const smallBuffer, largeBuffer = 2 << 10, 32 << 10

// openingWait bounds the wait of a link whose ends have never met. A site forgets
// one whose peer leaves while it is being opened, and has no way to say so.
const openingWait = 10 * time.Second

var buffers = sync.Pool{New: func() any { return new([largeBuffer]byte) }}

// ErrExpired is the failure of a link that waited in vain for a stream.
var ErrExpired = errors.New("no carrier came for the link")

// Stream is what a link is carried on. Close must not wait, and must end any Read or Write.
type Stream interface {
	io.ReadWriteCloser
	RoundTrip() time.Duration
}

// LinkOptions is what a link needs of its owner.
type LinkOptions struct {
	Quota *Quota
	// Wait returns how long to wait for a new stream.
	Wait func() time.Duration
	Log  *slog.Logger
}

// Link is one end of a resumable link: it gives the state machine of package resume its
// streams, its clock and its memory. Its mu is never held across I/O that can block.
type Link struct {
	options LinkOptions
	// Each of these wakes the one goroutine that waits for it.
	readable, writable, detached chan struct{}
	over                         chan struct{}
	running                      sync.WaitGroup
	// batcher belongs to the caller of Write.
	batcher batcher

	mu       sync.Mutex
	state    *resume.State
	attached *attachment
	// expiry runs while there is no stream, which has been so since detachedAt.
	expiry     *resource.Timer
	detachedAt time.Time

	window Window
	// grantedAt is how many bytes had been consumed at the window's last grant.
	grantedAt uint64
	replay    Loan
	// review runs while the link has a loan.
	review   *time.Timer
	released bool

	// peeked counts the unread bytes that Read has returned, and the socket has yet to take.
	peeked        int
	delivered     uint64
	writeDeadline time.Time
	resetOnClose  bool
	// discardedBefore is [Link.discarded] of earlier processes.
	discardedBefore [2]uint64

	socket *socket
	// thawed is not nil while the link is frozen, and is closed when that ends.
	thawed chan struct{}
	moved  bool
}

// attachment is a link's time on one stream.
type attachment struct {
	Stream
	epoch    uint64
	sendable chan struct{}
}

// NewLink returns a link that waits for its first stream. End it with [Link.Wait].
func NewLink(id resume.ID, options LinkOptions) *Link {
	l := build(resume.New(id), options)
	l.Start()
	return l
}

func build(state *resume.State, options LinkOptions) *Link {
	return &Link{
		options: options, state: state, window: options.Quota.Window(), replay: options.Quota.Loan(),
		grantedAt: state.Consumed(), delivered: state.Consumed(),
		readable: make(chan struct{}, 1), writable: make(chan struct{}, 1), detached: make(chan struct{}, 1), over: make(chan struct{}),
	}
}

// Start begins the wait for a stream. Only a link from [Load] needs it.
func (l *Link) Start() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reviewLoans()
	l.detach()
}

// Request returns what the site is to send on a new stream, unless the link is frozen.
func (l *Link) Request() (request resume.Request, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.thawed != nil || l.moved {
		return resume.Request{}, false
	}
	return l.state.Request(), true
}

// Attach moves the site's link to a stream whose request was accepted, and
// takes the stream over unless it returns false.
func (l *Link) Attach(request resume.Request, stream Stream) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	attached := l.takesStreams() && l.state.Attach(request.Epoch)
	if attached {
		l.run(stream, request.Epoch, nil)
	}
	return attached
}

// Accept is Attach for the gateway. Unless it returns false, it also sends the answer.
func (l *Link) Accept(request resume.Request, stream Stream) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	accepted := l.takesStreams() && l.state.Accept(request)
	if accepted {
		l.run(stream, request.Epoch, []byte{byte(resume.Accepted)})
	}
	return accepted
}

func (l *Link) takesStreams() bool { return l.thawed == nil && !l.moved && !l.released }

func (l *Link) run(stream Stream, epoch uint64, answer []byte) {
	l.closeStream()
	l.expiry.Stop()
	a := &attachment{stream, epoch, make(chan struct{}, 1)}
	l.attached = a
	l.running.Go(func() { l.receive(a) })
	l.running.Go(func() { l.send(a, answer) })
}

func (l *Link) receive(a *attachment) {
	defer proxy.Contain(l.options.Log, l.Abort)
	defer l.leave(a)
	small := make([]byte, smallBuffer)
	var large *[largeBuffer]byte
	for buffer := small; ; {
		n, err := a.Read(buffer)
		l.update(func() { l.state.Receive(a.epoch, buffer[:n]) })
		switch {
		case err != nil:
			return
		case large == nil && n == smallBuffer:
			large = buffers.Get().(*[largeBuffer]byte)
			buffer = large[:]
		case large != nil && n < smallBuffer:
			buffers.Put(large)
			large, buffer = nil, small
		}
	}
}

func (l *Link) send(a *attachment, answer []byte) {
	defer proxy.Contain(l.options.Log, func(cause error) { l.leave(a); l.Abort(cause) })
	for {
		buffer := buffers.Get().(*[largeBuffer]byte)
		n := copy(buffer[:], answer)
		out, finished := l.output(a, buffer[n:])
		var err error
		n += len(out)
		answer = nil
		if n > 0 {
			_, err = a.Write(buffer[:n])
		}
		buffers.Put(buffer)
		switch {
		case err != nil:
			return // The stream's last frames may still be unread, so its reader ends it.
		case n > 0:
		case finished:
			l.leave(a)
			return
		default:
			<-a.sendable
		}
	}
}

func (l *Link) output(a *attachment, buffer []byte) (out []byte, finished bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state.Output(a.epoch, buffer), l.attached != a || l.state.Over()
}

// leave ends an attachment, unless a newer one has replaced it.
func (l *Link) leave(a *attachment) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.attached == a {
		l.detach()
	}
}

func (l *Link) closeStream() {
	if a := l.attached; a != nil {
		l.attached = nil
		a.Close()
		resource.Signal(a.sendable)
	}
}

// detach needs mu.
func (l *Link) detach() {
	l.closeStream()
	l.state.Detach()
	l.detachedAt = time.Now()
	wait := l.options.Wait()
	if l.state.Streams == 0 {
		wait = min(wait, openingWait)
	}
	if l.expiry == nil {
		l.expiry = resource.AfterFunc(wait, l.expire)
	} else {
		l.expiry.Reset(wait)
	}
	resource.Signal(l.detached)
	l.wake()
}

func (l *Link) expire() {
	l.update(func() {
		if l.socket == nil && l.state.Closed == 0 && !l.state.Over() { // It is still being opened, which has a limit of its own.
			l.expiry.Reset(l.options.Wait())
		} else if l.attached == nil && l.thawed == nil && !l.state.Over() {
			l.state.Fail(fmt.Errorf("%w in %s", ErrExpired, time.Since(l.detachedAt).Round(time.Second)))
		}
	})
}

// update changes the state, and wakes whoever can now go on.
func (l *Link) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	l.wake()
}

// wake needs mu.
func (l *Link) wake() {
	s := l.state
	ending := s.Failure() != nil || s.Closed != 0
	if ending || s.PeerEnd != 0 || s.Unread() > l.peeked {
		resource.Signal(l.readable)
	}
	resource.Signal(l.writable)
	if l.attached != nil {
		if s.Pending() || s.Over() {
			resource.Signal(l.attached.sendable)
		}
		return
	}
	select {
	case <-l.over:
	default:
		if s.Over() {
			close(l.over)
		}
	}
}

// Abort gives the link up. Its socket is reset, after the bytes that have arrived for it.
func (l *Link) Abort(cause error) {
	l.update(func() {
		if !l.state.Over() {
			l.state.Fail(cause)
		}
	})
}

// CutAfter gives the link some time to end by itself, and then aborts it without waiting to tell the other end.
func (l *Link) CutAfter(grace time.Duration, cause error) {
	select {
	case <-l.over:
	case <-time.After(grace):
		l.Abort(cause)
		l.update(l.detach)
	}
}

// Detached gets a signal whenever the link loses its stream.
func (l *Link) Detached() <-chan struct{} { return l.detached }

// Over is closed once the link needs no stream any more.
func (l *Link) Over() <-chan struct{} { return l.over }

// Wait returns once the link is over, and gives back its memory. Close the link first.
func (l *Link) Wait() {
	<-l.over
	l.mu.Lock()
	l.released = true
	l.closeStream()
	l.expiry.Stop()
	l.reviewLoans()
	l.mu.Unlock()
	l.running.Wait()
}

// Status describes a link at one moment.
type Status struct {
	// Resumes counts its streams after the first.
	Resumes uint64
	// DetachedAt is zero while it has a stream.
	DetachedAt time.Time
	// Written bytes came from the socket, and Delivered ones went to it.
	Written, Delivered uint64
	// DroppedBefore counts the bytes that the pumps of earlier processes dropped.
	DroppedBefore uint64
	// Unacked bytes have yet to reach the other end, and Unread ones the socket.
	Unacked, Unread int
	Failure         error
	// Moved says that another process has the link.
	Moved bool
}

// Backlog counts the bytes that wait in the link, apart from a few whose acknowledgement is not yet due.
func (s Status) Backlog() int {
	if s.Unacked < resume.AckAfter {
		return s.Unread
	}
	return s.Unread + s.Unacked
}

// Status may be called at any time.
func (l *Link) Status() Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := Status{
		Resumes: max(l.state.Streams, 1) - 1, Failure: l.state.Failure(), Moved: l.moved,
		Written: l.state.Written(), Delivered: l.delivered, DroppedBefore: l.discardedBefore[0] + l.discardedBefore[1],
		Unacked: l.state.Unacked(), Unread: l.state.Unread(),
	}
	if l.attached == nil {
		s.DetachedAt = l.detachedAt
	}
	return s
}
