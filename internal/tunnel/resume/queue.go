package resume

import "sync"

const blockSize = 16 << 10

var blocks = sync.Pool{New: func() any { return new([blockSize]byte) }}

// queue holds bytes in pooled blocks, so that its memory follows its length.
type queue struct {
	blocks []*[blockSize]byte
	// The bytes begin at start in the first block.
	start, size int
}

func (q *queue) push(p []byte) {
	for len(p) > 0 {
		end := q.start + q.size
		if end == len(q.blocks)*blockSize {
			q.blocks = append(q.blocks, blocks.Get().(*[blockSize]byte))
		}
		n := copy(q.blocks[end/blockSize][end%blockSize:], p)
		p, q.size = p[n:], q.size+n
	}
}

// peek copies the bytes from skip on into p.
func (q *queue) peek(p []byte, skip int) (n int) {
	p = p[:min(len(p), q.size-skip)]
	for n < len(p) {
		at := q.start + skip + n
		n += copy(p[n:], q.blocks[at/blockSize][at%blockSize:])
	}
	return n
}

func (q *queue) drop(n int) {
	q.start, q.size = q.start+n, q.size-n
	used := q.start / blockSize
	q.start %= blockSize
	if q.size == 0 {
		used, q.start = len(q.blocks), 0
	}
	for _, block := range q.blocks[:used] {
		blocks.Put(block)
	}
	kept := copy(q.blocks, q.blocks[used:])
	clear(q.blocks[kept:])
	q.blocks = q.blocks[:kept]
}

func (q *queue) bytes() []byte {
	all := make([]byte, q.size)
	q.peek(all, 0)
	return all
}
