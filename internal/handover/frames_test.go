package handover

import (
	"bytes"
	"encoding/binary"
	"io"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
)

// tape is a link in memory. It numbers the descriptors that each header announces.
type tape struct {
	bytes.Buffer
	given, closed int
	withhold      bool
}

func (t *tape) WriteSockets(data []byte, _ []int) error {
	_, err := t.Write(data)
	return err
}

func (t *tape) ReadSockets(data []byte) (sockets []int, err error) {
	if _, err := io.ReadFull(t, data); err != nil || t.withhold {
		return nil, err
	}
	for range min(int(binary.BigEndian.Uint16(data[4:])), maxSockets) {
		t.given++
		sockets = append(sockets, t.given)
	}
	return sockets, nil
}

func (t *tape) CloseSockets(fds []int) { t.closed += len(fds) }

func tapeOf(data []byte) *tape { return &tape{Buffer: *bytes.NewBuffer(bytes.Clone(data))} }

// everyStage has a connection that is open, one that is held and one that is opening.
func everyStage() Snapshot {
	addr := netip.MustParseAddrPort
	return Snapshot{
		LastID: 77,
		Counters: []Counters{
			{Closed: []Closes{{"no_route", 3}}},
			{Host: "mesh.example.com", Bytes: [2]uint64{1 << 40, 9}, Closed: []Closes{{"idle", 1}}, DialBuckets: []uint64{1, 0, 2}, DialTime: time.Millisecond},
		},
		Connections: []Connection{
			{
				ID: 70, StartedUnixNano: 1_700_000_000_000_000_000, Peer: addr("[2001:db8::9]:4000"), Dialed: addr("203.0.113.7:443"),
				BackendLocal: addr("10.0.0.2:50000"), SNI: "Mesh.example.com", Route: "mesh.example.com", Backend: "hop:27199",
				Bytes: [2]uint64{305, 4}, DoomedFor: time.Second, sockets: [2]int{1, 2},
				Pair: pump.State{
					Forwarding: true, Pending: [2][]byte{[]byte("up"), []byte("down")}, Uncounted: 1,
					Finished: [2]bool{false, true}, Broken: [2]bool{true, false}, Ending: 2, Silence: 3 * time.Second,
				},
			},
			{
				ID: 71, Peer: addr("198.51.100.9:1"), Route: "*", HeldFor: 2 * time.Second, sockets: [2]int{3},
				Pair: pump.State{Paused: true, Pending: [2][]byte{[]byte("hello")}, DeadlineIn: 28 * time.Second},
			},
			{
				ID: 72, Peer: addr("10.0.0.9:1"), AwaitsProxyHeader: true, Plaintext: true, sockets: [2]int{4},
				TrustForwardedFrom: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
				Pair:               pump.State{Pending: [2][]byte{[]byte("PROX")}, DeadlineIn: time.Second},
			},
		},
	}
}

func encoded() []byte {
	var link tape
	if err := writeSnapshot(&link, everyStage()); err != nil {
		panic(err)
	}
	return link.Bytes()
}

func TestASnapshotIsReadWholeAndNothingPastIt(t *testing.T) {
	link := tapeOf(append(encoded(), "next"...))
	if got, err := readSnapshot(link); !reflect.DeepEqual(got, everyStage()) || link.String() != "next" {
		t.Errorf("got %+v (%v), and %q is left", got, err, link.String())
	}
}

func TestLargeSnapshotsSpanFrames(t *testing.T) {
	want := Snapshot{Counters: make([]Counters, maxFrameCounters+1)}
	for i := range 300 {
		c := Connection{ID: uint64(i), sockets: [2]int{i + 1}}
		if i >= 280 {
			c.Pair.Pending[peer] = make([]byte, 1<<20)
		}
		want.Connections = append(want.Connections, c)
	}
	var link tape
	if err := writeSnapshot(&link, want); err != nil {
		t.Fatal(err)
	}
	if got, err := readSnapshot(&link); !reflect.DeepEqual(got, want) {
		t.Errorf("%d of %d connections came (%v)", len(got.Connections), len(want.Connections), err)
	}
}

func TestABrokenStreamIsRefusedAndLeaksNothing(t *testing.T) {
	sample := encoded()
	for size := range sample {
		link := tapeOf(sample[:size])
		if _, err := readSnapshot(link); err == nil || link.closed != link.given {
			t.Fatalf("%d bytes gave %v, and %d of %d descriptors were closed", size, err, link.closed, link.given)
		}
	}
	short := tapeOf(sample)
	short.withhold = true
	for want, link := range map[string]*tape{
		"format version 2": tapeOf([]byte("MGHO\x00\x02")),
		"not a meshgate":   tapeOf([]byte("GET / HTTP")),
		"over the limit":   tapeOf([]byte("MGHO\x00\x01\xff\xff\xff\xff\x00\x00")),
		"open files":       short,
	} {
		if _, err := readSnapshot(link); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTheFormatHasNoMapWhoseSizeAFrameCouldInflate(t *testing.T) {
	var walk func(path string, kind reflect.Type)
	walk = func(path string, kind reflect.Type) {
		switch kind.Kind() {
		case reflect.Map, reflect.Interface:
			t.Errorf("%s is a %s", path, kind)
		case reflect.Slice, reflect.Array, reflect.Pointer:
			walk(path, kind.Elem())
		case reflect.Struct:
			for field := range kind.Fields() {
				if field.IsExported() {
					walk(path+"."+field.Name, field.Type)
				}
			}
		default:
		}
	}
	walk("Snapshot", reflect.TypeFor[Snapshot]())
}

func FuzzReadSnapshot(f *testing.F) {
	f.Add(encoded())
	f.Fuzz(func(t *testing.T, data []byte) {
		link := tapeOf(data)
		snapshot, err := readSnapshot(link)
		kept := 0
		for _, c := range snapshot.Connections {
			kept += len(c.Sockets())
		}
		if kept+link.closed != link.given {
			t.Fatalf("of %d descriptors, %d were kept and %d closed (%v)", link.given, kept, link.closed, err)
		}
		var again tape
		if err := writeSnapshot(&again, snapshot); err != nil {
			t.Fatal(err)
		}
		if back, err := readSnapshot(&again); err != nil || len(back.Connections) != len(snapshot.Connections) {
			t.Fatalf("what was read cannot be handed on: %v", err)
		}
	})
}
