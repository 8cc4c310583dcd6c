package tlsutil

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/cryptobyte"
)

// captures returns hellos from real clients, by file name.
func captures(t testing.TB) map[string][]byte {
	files, _ := filepath.Glob("testdata/hellos/*.bin")
	if len(files) == 0 {
		t.Fatal("there are no captures")
	}
	hellos := map[string][]byte{}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		hellos[filepath.Base(file)] = data
	}
	return hellos
}

func inRecords(message []byte, size int) (records []byte) {
	for part := range slices.Chunk(message, size) {
		records = append(append(records, recordHandshake, 3, 1, byte(len(part)>>8), byte(len(part))), part...)
	}
	return records
}

// scanInSteps feeds data step bytes at a time, and returns the first verdict.
func scanInSteps(data []byte, step int) (name []byte, used int, err error) {
	var scanner HelloScanner
	for err = ErrIncomplete; errors.Is(err, ErrIncomplete) && used < len(data); {
		used = min(used+step, len(data))
		name, err = scanner.Scan(data[:used:used])
	}
	return name, used, err
}

func TestCapturesInAnyFragmentation(t *testing.T) {
	for file, captured := range captures(t) {
		want := "mesh.example.com"
		if strings.Contains(file, "nosni") {
			want = ""
		}
		for _, recordSize := range []int{1, 2, 3, 4, 5, 100, len(captured)} {
			data := inRecords(captured[recordHeaderSize:], recordSize)
			original := slices.Clone(data)
			name, used, err := scanInSteps(data, 1)
			if string(name) != want || used != len(data) || err != nil || !bytes.Equal(data, original) {
				t.Errorf("%s in records of %d: got %q after %d of %d bytes (%v)", file, recordSize, name, used, len(data), err)
			}
		}
	}
}

func TestScanningOneRecordAllocatesNothing(t *testing.T) {
	for file, captured := range captures(t) {
		if n := testing.AllocsPerRun(10, func() { _, _, _ = scanInSteps(captured, 200) }); n != 0 {
			t.Errorf("%s took %v allocations", file, n)
		}
	}
}

// message builds a hello whose body has the given size, if that is not zero.
func message(size int, serverNames ...[]string) []byte {
	build := func(padding int) []byte {
		var b cryptobyte.Builder
		b.AddUint8(typeClientHello)
		b.AddUint24LengthPrefixed(func(b *cryptobyte.Builder) {
			b.AddBytes(append(make([]byte, 34), 0, 0, 2, 0x13, 1, 1, 0))
			b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) {
				b.AddUint16(21)
				b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes(make([]byte, padding)) })
				for _, names := range serverNames {
					b.AddUint16(extensionServerName)
					b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) {
						b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) {
							for _, name := range names {
								b.AddUint8(nameTypeHost)
								b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes([]byte(name)) })
							}
						})
					})
				}
			})
		})
		return b.BytesOrPanic()
	}
	return build(max(size+handshakeHeaderSize-len(build(0)), 0))
}

func TestSizeLimit(t *testing.T) {
	for _, recordSize := range []int{1, 16384} {
		if name, _, err := scanInSteps(inRecords(message(64<<10, []string{"a"}), recordSize), 1000); string(name) != "a" {
			t.Errorf("64 KiB in records of %d gave %q (%v)", recordSize, name, err)
		}
	}
	_, used, err := scanInSteps(inRecords(message(64<<10+1, []string{"a"}), 16384), 1)
	if !errors.Is(err, errTooLarge) || used != recordHeaderSize+handshakeHeaderSize {
		t.Errorf("one byte more gave %v after %d bytes", err, used)
	}
	if _, _, err := scanInSteps(bytes.Repeat([]byte{recordAlert, 3, 1, 0, 2, 1, 90}, 100_000), 4096); !errors.Is(err, errTooLarge) {
		t.Errorf("endless warnings gave %v", err)
	}
}

func TestRefusals(t *testing.T) {
	valid := message(0, []string{"a"})
	for name, c := range map[string]struct {
		data []byte
		want error
	}{
		"HTTP":                {[]byte("G"), ErrNotTLS},
		"SSL 2":               {[]byte{0x80, 0x2e, 1}, ErrNotTLS},
		"no TLS version":      {[]byte{recordHandshake, 0x50}, ErrNotTLS},
		"an empty record":     {[]byte{recordHandshake, 3, 1, 0, 0}, errRecordSize},
		"an oversize record":  {[]byte{recordHandshake, 3, 1, 0xff, 0xff}, errRecordSize},
		"a fatal alert":       {AlertDecodeError.Record(), errRecordType},
		"data between":        {append(inRecords(valid[:10], 10), 23), errRecordType},
		"another message":     {[]byte{recordHandshake, 3, 1, 0, 4, 2}, errMessageType},
		"an empty hello":      {inRecords([]byte{1, 0, 0, 0}, 4), errFieldLengths},
		"two names in a list": {inRecords(message(0, []string{"a", "b"}), 999), errServerName},
		"two lists":           {inRecords(message(0, []string{"a"}, []string{"b"}), 999), errServerName},
		"an empty name":       {inRecords(message(0, []string{""}), 999), errServerName},
	} {
		if _, _, err := scanInSteps(c.data, 1); !errors.Is(err, c.want) {
			t.Errorf("%s gave %v, want %v", name, err, c.want)
		}
	}
}

type replay struct {
	net.Conn
	io.Reader
}

func (r replay) Read(buf []byte) (int, error) { return r.Reader.Read(buf) }
func (replay) Write(data []byte) (int, error) { return len(data), nil }

// oracle returns the server name as crypto/tls reads it.
func oracle(data []byte) (name string, ok bool) {
	_ = tls.Server(replay{Reader: bytes.NewReader(data)}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			name, ok = hello.ServerName, true
			return nil, io.EOF
		},
	}).Handshake()
	return name, ok
}

func FuzzHelloScanner(f *testing.F) {
	for _, captured := range captures(f) {
		f.Add(captured, uint8(0))
	}
	f.Add(inRecords(message(0, []string{"a.example."}), 7), uint8(3))
	f.Add(append([]byte{recordAlert, 3, 1, 0, 2, 1, 90}, inRecords(message(0, []string{"a"}), 40)...), uint8(9))
	f.Fuzz(func(t *testing.T, data []byte, step uint8) {
		name, _, err := scanInSteps(data, len(data))
		stepName, _, stepErr := scanInSteps(data, int(step)+1)
		if !bytes.Equal(name, stepName) || (err == nil) != (stepErr == nil) || errors.Is(err, ErrIncomplete) != errors.Is(stepErr, ErrIncomplete) {
			t.Fatalf("whole it gives %q (%v), and in steps %q (%v)", name, err, stepName, stepErr)
		}
		if want, ok := oracle(data); ok && (err != nil || string(name) != want) {
			t.Fatalf("got %q (%v), but crypto/tls reads %q", name, err, want)
		}
	})
}

func BenchmarkHello(b *testing.B) {
	data := captures(b)["receptor-ws.bin"]
	b.Run("scanner", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			if _, _, err := scanInSteps(data, len(data)); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("crypto-tls", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			if _, ok := oracle(data); !ok {
				b.Fatal("crypto/tls refused it")
			}
		}
	})
}
