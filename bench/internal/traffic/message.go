// Package traffic imitates a Receptor mesh's links, for the load and soak
// commands: peers that dial in over mutual TLS and WebSocket, and a backend
// that echoes them. Every message is numbered and checksummed.
package traffic

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"time"

	"github.com/meshgate/meshgate/internal/receptor"
)

const (
	// mtu is the most data that a node puts in one packet.
	mtu = 16384
	// recordOverhead is what TLS 1.3 and a masked WebSocket frame add to a message.
	recordOverhead = 22 + 8
	heartbeatSize  = 190 - recordOverhead
	fullSize       = 1265 - recordOverhead
	smallSize      = 200 - recordOverhead

	// A message is its type, a flag for the last one, its number, the time at
	// which it was sent, filler, and a checksum of all that.
	headerSize   = 1 + 1 + 8 + 8
	checksumSize = 4
	minSize      = headerSize + checksumSize
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	epoch      = time.Now()
	filler     = func() []byte {
		random := make([]byte, MaxMessage+64<<10)
		_, _ = rand.NewChaCha8([32]byte{}).Read(random)
		return random
	}()

	errDamaged = errors.New("the echo differs from what was sent")
)

// streamSize draws from the mix of a Receptor job: 80% full records, 18% under
// 200 bytes, and the rest between.
func streamSize() int {
	switch percent := rand.IntN(100); {
	case percent < 80:
		return fullSize
	case percent < 98:
		return minSize + rand.IntN(smallSize-minSize)
	default:
		return smallSize + rand.IntN(fullSize-smallSize)
	}
}

func appendMessage(dst []byte, number uint64, size int, last bool) []byte {
	start := len(dst)
	dst = append(dst, byte(receptor.TypeData), 0)
	if last {
		dst[start+1] = 1
	}
	dst = binary.BigEndian.AppendUint64(dst, number)
	dst = binary.BigEndian.AppendUint64(dst, uint64(time.Since(epoch)))
	dst = append(dst, filler[rand.IntN(len(filler)-size):][:size-minSize]...)
	return binary.BigEndian.AppendUint32(dst, crc32.Checksum(dst[start:], castagnoli))
}

// checkEcho verifies that message is whole and is the one with this number.
func checkEcho(message []byte, number uint64) (roundTrip time.Duration, last bool, err error) {
	end := len(message) - checksumSize
	if end < headerSize || crc32.Checksum(message[:end], castagnoli) != binary.BigEndian.Uint32(message[end:]) {
		return 0, false, fmt.Errorf("%w: bad checksum", errDamaged)
	}
	if binary.BigEndian.Uint64(message[2:]) != number {
		return 0, false, fmt.Errorf("%w: a message is missing or repeated", errDamaged)
	}
	sent := time.Duration(binary.BigEndian.Uint64(message[10:]))
	return time.Since(epoch) - sent, message[1] == 1, nil
}
