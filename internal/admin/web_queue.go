package admin

import (
	"bytes"
	"context"
	"maps"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	// cpuShare is the part of a core, or of a smaller quota, that scrapes and
	// the page may use together.
	cpuShare = 0.2
	// restCredit is how far ahead of that share they may run, so that a few
	// cheap requests in a row never wait.
	restCredit = 250 * time.Millisecond
	// maxRest keeps a scrape that follows a very costly one within its timeout.
	maxRest = 5 * time.Second
	// maxAnswerBytes bounds the answers that clients may still be reading.
	maxAnswerBytes = 16 << 20
)

// queue runs the costly handlers one at a time, and rests between them. Probes
// do not pass through it. It is not the handshakes' queue, since a storm of
// those is just when an operator needs the metrics.
type queue struct {
	// ctx ends the rests, as the server is shutting down.
	ctx     context.Context
	cores   float64
	cpuTime func() time.Duration
	waiting chan struct{}

	// mu guards pending: the answers that have yet to be started, by request.
	mu      sync.Mutex
	pending map[requestKey]*answer

	// turn has one place, whose holder owns the rest.
	turn      chan struct{}
	restUntil time.Time
	made      []madeAnswer // oldest first
	madeBytes int
}

// requestKey is all of a request that its answer depends on.
type requestKey struct{ uri, accept, encoding string }

// answer is a response in memory, so that a slow reader never holds the turn.
type answer struct {
	bytes.Buffer
	header http.Header
	code   int
	ready  chan struct{}
	// wanted ends when newer answers need the memory.
	wanted context.Context
}

func (a *answer) Header() http.Header  { return a.header }
func (a *answer) WriteHeader(code int) { a.code = code }

type madeAnswer struct {
	size   int
	cancel context.CancelFunc
}

func newQueue(ctx context.Context, size int, cores float64, cpuTime func() time.Duration) *queue {
	return &queue{
		ctx: ctx, cores: cores, cpuTime: cpuTime, restUntil: time.Now(),
		waiting: make(chan struct{}, size), pending: map[requestKey]*answer{}, turn: make(chan struct{}, 1),
	}
}

func (q *queue) wrap(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		a := q.await(handler, r)
		if a == nil {
			w.Header().Set("Retry-After", "1")
			http.Error(w, "too many requests are waiting", http.StatusServiceUnavailable)
			return
		}
		maps.Copy(w.Header(), a.header.Clone())
		w.WriteHeader(a.code)
		if conn, ok := r.Context().Value(connKey{}).(net.Conn); ok {
			defer context.AfterFunc(a.wanted, func() { _ = conn.Close() })()
		}
		_, _ = w.Write(a.Bytes())
	})
}

// await returns nil if the queue is full. Equal requests share an answer, but
// only one that is started after they arrive, so none gets old figures.
func (q *queue) await(handler http.Handler, r *http.Request) *answer {
	select {
	case q.waiting <- struct{}{}:
		defer func() { <-q.waiting }()
	default:
		return nil
	}
	key := requestKey{r.RequestURI, r.Header.Get("Accept"), r.Header.Get("Accept-Encoding")}
	q.mu.Lock()
	a, shared := q.pending[key]
	if !shared {
		a = &answer{header: http.Header{}, code: http.StatusOK, ready: make(chan struct{}), wanted: context.Background()}
		q.pending[key] = a
	}
	q.mu.Unlock()
	if !shared {
		q.run(key, a, handler, r)
	}
	<-a.ready
	return a
}

func (q *queue) run(key requestKey, a *answer, handler http.Handler, r *http.Request) {
	defer close(a.ready)
	q.turn <- struct{}{}
	defer func() { <-q.turn }()
	select {
	case <-time.After(time.Until(q.restUntil) - restCredit):
	case <-q.ctx.Done():
	}
	q.mu.Lock()
	delete(q.pending, key)
	q.mu.Unlock()

	start, used := time.Now(), q.cpuTime()
	handler.ServeHTTP(a, r.WithContext(context.WithoutCancel(r.Context()))) // Others may want it after this client has left.
	// The clock also counts waits, and the process's time also counts traffic.
	cost := time.Since(start)
	if now := q.cpuTime(); now > 0 {
		cost = min(cost, now-used)
	}
	if q.restUntil.Before(start) {
		q.restUntil = start
	}
	q.restUntil = q.restUntil.Add(min(time.Duration(float64(cost)/(cpuShare*q.cores)), maxRest))
	q.keep(a)
}

// keep cuts off whoever is still reading an answer once maxAnswerBytes of newer
// ones exist. The two newest always stay, however large.
func (q *queue) keep(a *answer) {
	const leastSize = 16 << 10 // which bounds the list too
	made := madeAnswer{size: max(a.Cap(), leastSize)}
	a.wanted, made.cancel = context.WithCancel(context.Background())
	q.made, q.madeBytes = append(q.made, made), q.madeBytes+made.size
	for q.madeBytes > maxAnswerBytes && len(q.made) > 2 {
		q.made[0].cancel()
		q.made, q.madeBytes = q.made[1:], q.madeBytes-q.made[0].size
	}
}
