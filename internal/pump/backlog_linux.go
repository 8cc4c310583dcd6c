package pump

import (
	"math/bits"
	"sync"
)

const (
	smallestBacklogBits = 9
	backlogClasses      = 8 // up to copyBufferSize
)

// backlog holds bytes that were read and cannot be delivered yet. A nil
// backlog is empty. Backlogs are pooled, so that arrivals leave no garbage.
type backlog struct {
	data  []byte
	start int
}

var backlogPools [backlogClasses]sync.Pool

func backlogClass(size int) int {
	return max(bits.Len(uint(size-1)), smallestBacklogBits) - smallestBacklogBits
}

func newBacklog(size int) *backlog {
	class := backlogClass(size)
	if class < backlogClasses {
		if b, ok := backlogPools[class].Get().(*backlog); ok {
			return b
		}
	}
	return &backlog{data: make([]byte, 0, 1<<(class+smallestBacklogBits))}
}

func (b *backlog) bytes() []byte {
	if b == nil {
		return nil
	}
	return b.data[b.start:]
}

// extended returns the backlog that holds b's bytes and then data.
func (b *backlog) extended(data []byte) *backlog {
	if len(data) == 0 {
		return b
	}
	if b == nil || len(b.data)+len(data) > cap(b.data) {
		grown := newBacklog(len(b.bytes()) + len(data))
		grown.data = append(grown.data, b.bytes()...)
		b.recycle()
		b = grown
	}
	b.data = append(b.data, data...)
	return b
}

// consumed returns the backlog without its first n bytes.
func (b *backlog) consumed(n int) *backlog {
	b.start += n
	if b.start < len(b.data) {
		return b
	}
	b.recycle()
	return nil
}

func (b *backlog) recycle() {
	if b == nil {
		return
	}
	if class := backlogClass(cap(b.data)); class < backlogClasses {
		b.data, b.start = b.data[:0], 0
		backlogPools[class].Put(b)
	}
}
