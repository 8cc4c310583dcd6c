package resume

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io"
)

// ID names a link. It is random, and never shown: with the site's certificate, it resumes the link.
type ID [16]byte

// NewID returns an ID that no one can guess.
func NewID() (id ID) {
	rand.Read(id[:])
	return id
}

// Request is how the site begins a stream.
type Request struct {
	// Open lets the gateway make the link, if it does not hold it.
	Open  bool
	ID    ID
	Epoch uint64
}

const (
	requestOpen, requestResume = 1, 2
	requestSize                = 1 + len(ID{}) + 8
)

// Append adds the request's wire form to b.
func (r Request) Append(b []byte) []byte {
	kind := byte(requestResume)
	if r.Open {
		kind = requestOpen
	}
	return binary.BigEndian.AppendUint64(append(append(b, kind), r.ID[:]...), r.Epoch)
}

// ReadRequest reads a request and not a byte more.
func ReadRequest(stream io.Reader) (Request, error) {
	var b [requestSize]byte
	if _, err := io.ReadFull(stream, b[:]); err != nil {
		return Request{}, err
	}
	r := Request{Open: b[0] == requestOpen, ID: ID(b[1:]), Epoch: binary.BigEndian.Uint64(b[1+len(ID{}):])}
	if !r.Open && b[0] != requestResume || r.Epoch == 0 {
		return Request{}, fmt.Errorf("%w: a stream does not begin with a request", ErrProtocol)
	}
	return r, nil
}

// Answer is the gateway's one byte in reply to a [Request].
type Answer byte

// The answers.
const (
	Accepted Answer = iota + 1
	Unknown
	Later
	Draining
	Full
	Denied
)

var meanings = map[Answer]string{
	Accepted: "the gateway has the link",
	Unknown:  "the gateway does not hold the link: it has restarted, or another replica answered",
	Later:    "the gateway is being upgraded",
	Draining: "the gateway is draining, and takes no new links",
	Full:     "the site or the gateway is at its limit of links",
	Denied:   "the route does not allow this site's new address",
}

// Error makes each answer but [Accepted] the failure of its request.
func (a Answer) Error() string {
	return cmp.Or(meanings[a], fmt.Sprintf("the gateway gave answer %d, which this release does not know", byte(a)))
}

// Ending says how a direction, or a whole end, has finished.
type Ending byte

// The endings. Zero means that it has not.
const (
	Clean Ending = iota + 1
	Reset
)

const (
	frameStatus = iota + 1
	frameData
	frameEnd
	frameAbort
)

// headerSizes has each frame's size, less any data.
var headerSizes = [...]int{frameStatus: statusSize, frameData: 3, frameEnd: 2, frameAbort: 1}

const (
	statusSize = 1 + 8 + 8 + 1
	maxData    = 1<<16 - 1
)

// The flags of a status.
const (
	flagSawEnd = 1 << iota
	flagClosed
	flagReset
	flagSawClose
	flagLowered
)
