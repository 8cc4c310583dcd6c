package tunnel

import (
	"context"
	"errors"
	"fmt"
	"io"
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

// Link is one end of a resumable link: it gives the state machine of package resume its
// streams, its clock and its memory. Its mu is never held across I/O that can block.
type Link struct {
	group *Group
	// Each of these wakes the one goroutine that waits for it.
	readable, writable, detached chan struct{}
	needed                       context.Context
	end                          context.CancelFunc
	running                      sync.WaitGroup
	// batcher belongs to the caller of Write.
	batcher batcher

	mu       sync.Mutex
	state    *resume.State
	attached *attachment
	// expiry runs while there is no stream, which has been so since detachedAt.
	expiry     *resource.Timer
	detachedAt time.Time

	window window
	// grantedAt is how many bytes had been consumed at the window's last grant.
	grantedAt uint64
	replay    loan
	// review runs while the link has a loan.
	review   *time.Timer
	released bool

	// peeked counts the unread bytes that Read has returned, and the socket has yet to take.
	peeked        int
	delivered     uint64
	writeDeadline time.Time
	resetOnClose  bool
	// discardedBefore is what the pumps of earlier processes dropped: of the socket's bytes, and of the other end's.
	discardedBefore [2]uint64

	socket *socket
	// socketReset remembers a reset of the socket, which the kernel reports only once and to one process.
	socketReset bool
	// thawed announces the end of a freeze.
	thawed        sync.Cond
	frozen, moved bool
}

// attachment is a link's time on one stream.
type attachment struct {
	Stream
	epoch    uint64
	sendable chan struct{}
}

// NewLink returns a link that waits for its first stream. End it with [Link.Wait].
func NewLink(id resume.ID, group *Group) *Link {
	l := build(resume.New(id))
	l.Start(group)
	return l
}

func build(state *resume.State) *Link {
	l := &Link{
		state: state, grantedAt: state.Consumed(),
		readable: make(chan struct{}, 1), writable: make(chan struct{}, 1), detached: make(chan struct{}, 1),
	}
	l.needed, l.end = context.WithCancel(context.Background())
	l.thawed.L = &l.mu
	return l
}

// Start begins the wait for a stream. Only a link from [Load] needs it.
func (l *Link) Start(group *Group) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.group = group
	l.replay, l.window.loan = loan{group, group.Memory.Lease()}, loan{group, group.Memory.Lease()}
	l.expiry = resource.AfterFunc(openingWait, l.expire)
	l.reviewLoans()
	l.detach()
}

// Request returns what the site is to send on a new stream, unless the link is frozen.
func (l *Link) Request() (request resume.Request, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.frozen || l.moved {
		return resume.Request{}, false
	}
	return l.state.Request(), true
}

// Attach moves the site's link to a stream whose request was accepted, and
// takes the stream over unless it returns false.
func (l *Link) Attach(request resume.Request, stream Stream) bool {
	return l.attach(l.state.Attach, request.Epoch, stream, nil)
}

// Accept is Attach for the gateway. Unless it returns false, it also sends the answer.
func (l *Link) Accept(request resume.Request, stream Stream) bool {
	return l.attach(l.state.Accept, request.Epoch, stream, []byte{byte(resume.Accepted)})
}

func (l *Link) attach(take func(epoch uint64) bool, epoch uint64, stream Stream, answer []byte) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.frozen || l.moved || l.released || !take(epoch) {
		return false
	}
	l.closeStream()
	l.expiry.Stop()
	a := &attachment{stream, epoch, make(chan struct{}, 1)}
	l.attached = a
	l.running.Go(func() { l.receive(a) })
	l.running.Go(func() { l.send(a, answer) })
	return true
}

func (l *Link) receive(a *attachment) {
	defer proxy.Contain(l.group.Log, l.Abort)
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
	defer proxy.Contain(l.group.Log, func(cause error) { l.leave(a); l.Abort(cause) })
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
	wait := l.group.Wait()
	if l.state.Streams == 0 {
		wait = min(wait, openingWait)
	}
	l.expiry.Reset(wait)
	resource.Signal(l.detached)
	l.wake()
}

func (l *Link) expire() {
	l.update(func() {
		if l.socket == nil && l.state.Closed == 0 && !l.state.Over() { // It is still being opened, which has a limit of its own.
			l.expiry.Reset(l.group.Wait())
		} else if l.attached == nil && !l.frozen && !l.state.Over() {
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
	switch {
	case l.attached == nil && s.Over():
		l.end()
	case l.attached != nil && (s.Pending() || s.Over()):
		resource.Signal(l.attached.sendable)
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
	if resource.Sleep(l.needed, grace) {
		l.Abort(cause)
		l.update(l.detach)
	}
}

// Detached gets a signal whenever the link loses its stream.
func (l *Link) Detached() <-chan struct{} { return l.detached }

// Needed ends once the link is over, and needs no stream any more.
func (l *Link) Needed() context.Context { return l.needed }

// Wait returns once the link is over, and gives back its memory. Close the link first.
func (l *Link) Wait() {
	<-l.needed.Done()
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
	// Waiting is how long it has had no stream, and is zero only while it has one.
	Waiting time.Duration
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
		s.Waiting = max(time.Since(l.detachedAt), 1)
	}
	return s
}
