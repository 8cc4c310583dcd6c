package relay

import "sync"

const (
	// batchSize is the most that one read takes from a socket.
	batchSize = 64 << 10
	// bufferSize leaves room for what framing and TLS add to a batch.
	bufferSize = batchSize + 16<<10
)

// buffer is memory that a connection holds only while bytes are in flight. Its
// zero value is empty and holds none.
type buffer struct {
	bytes  []byte
	pooled *[bufferSize]byte
}

var bufferPool = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// borrow returns the bytes so far, with room to append to them.
func (b *buffer) borrow() []byte {
	if b.pooled == nil {
		b.pooled = bufferPool.Get().(*[bufferSize]byte)
		b.bytes = b.pooled[:0]
	}
	return b.bytes
}

func (b *buffer) add(p []byte) { b.bytes = append(b.borrow(), p...) }

// release empties the buffer. What outgrew the pool is left to the collector.
func (b *buffer) release() {
	if b.pooled != nil {
		bufferPool.Put(b.pooled)
		*b = buffer{}
	}
}
