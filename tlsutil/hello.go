// Package tlsutil reads what a proxy needs from TLS without terminating it:
// the server name in a ClientHello, and the Receptor node IDs in a certificate.
// It also writes the alerts with which a proxy refuses a client.
//
// Give a [HelloScanner] everything read so far, until it stops asking for more:
//
//	var scanner tlsutil.HelloScanner
//	name, err := scanner.Scan(received)
//	if errors.Is(err, tlsutil.ErrIncomplete) {
//		// Read more, append it to received, and scan again.
//	}
package tlsutil

import (
	"encoding/binary"
	"errors"

	"golang.org/x/crypto/cryptobyte"
)

const (
	recordHeaderSize    = 5
	handshakeHeaderSize = 4
	maxRecordSize       = 16384 + 2048
	maxHelloSize        = 64 << 10
	// maxWireSize fits the largest hello in records of one byte each.
	maxWireSize = 512 << 10

	recordAlert         = 21
	recordHandshake     = 22
	typeClientHello     = 1
	extensionServerName = 0
	nameTypeHost        = 0
)

// Errors of [HelloScanner.Scan]. Any other error describes a hello that is
// malformed, or larger than 64 KiB.
var (
	// ErrIncomplete means that the hello is valid so far.
	ErrIncomplete = errors.New("the ClientHello is incomplete")
	// ErrNotTLS means that the data does not begin as TLS does.
	ErrNotTLS = errors.New("the data is not TLS")
)

var (
	errTooLarge     = errors.New("the ClientHello is larger than 64 KiB")
	errRecordType   = errors.New("a record inside the ClientHello is not a handshake record")
	errRecordSize   = errors.New("a TLS record has an impossible length")
	errMessageType  = errors.New("the first handshake message is not a ClientHello")
	errFieldLengths = errors.New("the lengths inside the ClientHello do not add up")
	errServerName   = errors.New("the server name is empty, malformed or given twice")
)

// HelloScanner finds the server name in a ClientHello that arrives in pieces.
// The zero value is ready to scan one hello.
type HelloScanner struct {
	// next is the offset of the first record not yet seen whole, and payload
	// counts the handshake bytes before it. They keep repeated scans linear.
	next, payload int
	header        [handshakeHeaderSize]byte
}

// Scan returns the server name as the client wrote it, or nil if it sent none.
// Each call takes all the bytes received so far, so data only ever grows.
//
// Scan does not change data. It allocates only for a hello that spans several
// records; otherwise the name points into data.
func (s *HelloScanner) Scan(data []byte) (serverName []byte, err error) {
	for s.payload < handshakeHeaderSize || s.payload < s.messageSize() {
		if err := s.scanRecord(data[s.next:]); err != nil {
			return nil, err
		}
	}
	return findServerName(s.message(data)[handshakeHeaderSize:])
}

func (s *HelloScanner) messageSize() int {
	return handshakeHeaderSize + int(binary.BigEndian.Uint32(s.header[:])&0xffffff)
}

// scanRecord judges as much of the record at the start of rest as has come,
// and steps past it if it is whole.
func (s *HelloScanner) scanRecord(rest []byte) error {
	if len(rest) > 0 && rest[0] != recordHandshake && rest[0] != recordAlert {
		if s.next == 0 {
			return ErrNotTLS
		}
		return errRecordType
	}
	if s.next == 0 && len(rest) > 1 && rest[1] >= 0x10 {
		return ErrNotTLS // No version of TLS is numbered this high.
	}
	if len(rest) < recordHeaderSize {
		return ErrIncomplete
	}
	size := int(binary.BigEndian.Uint16(rest[3:]))
	body := rest[recordHeaderSize:min(len(rest), recordHeaderSize+size)]
	if rest[0] == recordHandshake {
		if err := s.scanHeader(body); err != nil {
			return err
		}
	} else if size != 2 || len(body) > 0 && body[0] != alertLevelWarning {
		return errRecordType // Servers ignore warnings here, and nothing else.
	}
	switch {
	case size == 0 || size > maxRecordSize:
		return errRecordSize
	case s.next > maxWireSize:
		return errTooLarge
	case len(body) < size:
		return ErrIncomplete
	}
	s.next += recordHeaderSize + size
	if rest[0] == recordHandshake {
		s.payload += size
	}
	return nil
}

// scanHeader gathers the handshake header, which may itself span records.
func (s *HelloScanner) scanHeader(body []byte) error {
	if s.payload >= handshakeHeaderSize {
		return nil
	}
	known := s.payload + copy(s.header[s.payload:], body)
	if known > 0 && s.header[0] != typeClientHello {
		return errMessageType
	}
	if s.messageSize() > handshakeHeaderSize+maxHelloSize {
		return errTooLarge // Length bytes yet to come can only raise it.
	}
	return nil
}

// message returns the handshake message without the record headers.
func (s *HelloScanner) message(data []byte) []byte {
	if s.next == recordHeaderSize+s.payload {
		return data[recordHeaderSize:][:s.messageSize()]
	}
	joined := make([]byte, 0, s.payload)
	for records := data[:s.next]; len(records) > 0; {
		end := recordHeaderSize + int(binary.BigEndian.Uint16(records[3:]))
		if records[0] == recordHandshake {
			joined = append(joined, records[recordHeaderSize:end]...)
		}
		records = records[end:]
	}
	return joined[:s.messageSize()]
}

func findServerName(hello cryptobyte.String) ([]byte, error) {
	const versionAndRandom = 2 + 32
	var sessionID, cipherSuites, compression, extensions cryptobyte.String
	if !hello.Skip(versionAndRandom) ||
		!hello.ReadUint8LengthPrefixed(&sessionID) ||
		!hello.ReadUint16LengthPrefixed(&cipherSuites) ||
		!hello.ReadUint8LengthPrefixed(&compression) {
		return nil, errFieldLengths
	}
	if hello.Empty() {
		return nil, nil
	}
	if !hello.ReadUint16LengthPrefixed(&extensions) || !hello.Empty() {
		return nil, errFieldLengths
	}
	var name []byte
	for !extensions.Empty() {
		var kind uint16
		var body cryptobyte.String
		if !extensions.ReadUint16(&kind) || !extensions.ReadUint16LengthPrefixed(&body) {
			return nil, errFieldLengths
		}
		if kind != extensionServerName {
			continue
		}
		// With two names, the proxy and the backend could each believe a different one.
		found, ok := readHostName(body)
		if !ok || name != nil {
			return nil, errServerName
		}
		name = found
	}
	return name, nil
}

func readHostName(extension cryptobyte.String) (name []byte, ok bool) {
	var list cryptobyte.String
	if !extension.ReadUint16LengthPrefixed(&list) || list.Empty() {
		return nil, false
	}
	for !list.Empty() {
		var kind uint8
		var entry cryptobyte.String
		if !list.ReadUint8(&kind) || !list.ReadUint16LengthPrefixed(&entry) || entry.Empty() {
			return nil, false
		}
		if kind == nameTypeHost {
			if name != nil {
				return nil, false
			}
			name = entry
		}
	}
	return name, true
}
