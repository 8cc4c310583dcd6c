package activity_test

import (
	"compress/gzip"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/mesh"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/slowpath"
)

// A recording has a line for each link: its name, and then for each tenth of a
// second "up/down" in bytes. A "!" follows while a job is being sent.
const (
	tick         = 100 * time.Millisecond
	recordLength = 170 * time.Second
	jobLength    = 150 * time.Second
)

// scenario is what one node does. Its long jobs begin at once, and the others after 55 s.
type scenario struct {
	name string
	path slowpath.Options
	// buffered puts the gateway before the narrow part of the path, and not after it.
	buffered bool
	// control makes the node the one that sends the jobs.
	control bool
	long    mesh.Playbook
	copies  int
	later   mesh.Playbook
	times   int
}

var (
	// heavy prints 32 KiB a second.
	heavy = mesh.Playbook{Lines: 560, Pause: 250 * time.Millisecond, Width: 3500}
	slow  = slowpath.Options{Down: 8000, RoundTrip: 50 * time.Millisecond}
	// project takes 40 s on a slow path.
	project = mesh.Playbook{Files: 220_000}

	scenarios = []scenario{
		{name: "idle"}, {name: "idle"}, {name: "idle"}, {name: "idle"}, {name: "idle"},
		{name: "printing", long: mesh.Printing(jobLength), copies: 1},
		{name: "heavy", long: heavy, copies: 1},
		{name: "ten-hosts", long: mesh.Playbook{Hosts: 10, Lines: 25, Pause: 3 * time.Second}, copies: 1},
		{name: "silent", long: mesh.Silent(jobLength), copies: 1},
		{name: "twenty-silent", long: mesh.Silent(jobLength), copies: 20},
		{name: "small", times: 5},
		{name: "small-distant", path: slowpath.Options{RoundTrip: 600 * time.Millisecond}, times: 4},
		{name: "small-beside-heavy", path: slowpath.Options{RoundTrip: 200 * time.Millisecond}, long: heavy, copies: 1, times: 4},
		{name: "fast-upload", long: mesh.Printing(jobLength), copies: 1, later: mesh.Playbook{Files: 4 << 20}, times: 2},
		{name: "upload", path: slow, later: project, times: 1},
		{name: "upload-beside-heavy", path: slowpath.Options{Down: 12_000}, long: heavy, copies: 1, later: project, times: 1},
		{name: "upload-beside-silent", path: slowpath.Options{Down: 10_000}, long: mesh.Silent(jobLength), copies: 4, later: project, times: 1},
		{name: "upload-buffered", path: slowpath.Options{Down: 32_000}, buffered: true, later: mesh.Playbook{Files: 900_000}, times: 1},
		{name: "upload-from-control", path: slowpath.Options{Up: 64_000}, control: true, later: mesh.Playbook{Files: 1_500_000}, times: 1},
	}
)

// TestRecord makes a recording. Name the file, the size of the mesh and the program:
//
//	MESHGATE_TEST_RECORD="testdata/3-nodes.txt.gz 3 receptor" go test -run 'TestRecord$'
func TestRecord(t *testing.T) {
	settings := strings.Fields(os.Getenv("MESHGATE_TEST_RECORD"))
	if len(settings) != 3 {
		t.Skip("skipped: it only makes recordings")
	}
	size, options := must.Get(strconv.Atoi(settings[1])), mesh.Options{Receptor: settings[2]}
	m := testkit.StartAWXMesh(t, options)
	for len(m.Nodes)+len(scenarios) < size {
		// These only send updates. They have machines of their own in a real mesh, so they must not stall the others.
		m.StartNode(mesh.NodeOptions{ID: nextID(m), Peer: "wss://" + m.HopAddr(mesh.WSS), Prefix: []string{"nice", "-n", "19"}})
	}
	var links []*recordedLink
	for i, s := range scenarios {
		if i > 0 && size < len(scenarios) {
			m = testkit.StartAWXMesh(t, options)
		}
		links = append(links, join(t, m, s))
	}
	// Every node answers a join with an update, and the narrow paths must catch up with those.
	time.Sleep(time.Duration(size) * 200 * time.Millisecond)

	for i, l := range links {
		l.start(time.Duration(i) * time.Second)
	}
	record(t, settings[0], links, recordLength)
}

// TestRecordOverlapping sends each node jobs of mixed sizes, 8 s apart on average. Name the file:
//
//	MESHGATE_TEST_RECORD=testdata/overlapping.txt.gz go test -run TestRecordOverlapping
func TestRecordOverlapping(t *testing.T) {
	path := os.Getenv("MESHGATE_TEST_RECORD")
	if path == "" {
		t.Skip("skipped: it only makes recordings")
	}
	var links []*recordedLink
	var payloads []*mesh.Payload
	for range 2 {
		m := testkit.StartAWXMesh(t, mesh.Options{})
		for _, files := range []int{0, 0, 20_000, 60_000, 150_000} {
			payloads = append(payloads, m.Transmit(mesh.Playbook{Files: files, Lines: 5, Pause: 500 * time.Millisecond}))
		}
		for _, roundTrip := range []time.Duration{0, 20 * time.Millisecond, 100 * time.Millisecond, 300 * time.Millisecond} {
			narrow := slowpath.Options{Down: 64_000, Up: 20 * 64_000, RoundTrip: roundTrip}
			links = append(links, join(t, m, scenario{name: fmt.Sprint("mixed-", roundTrip), path: narrow}))
		}
	}
	for _, l := range links {
		l.start(0)
		for at := rand.N(16 * time.Second); at < 280*time.Second; at += rand.N(16 * time.Second) {
			payload := payloads[rand.N(len(payloads))]
			time.AfterFunc(at, func() { _ = l.from.RunPlaybook(l.to, payload, recordLength) })
		}
	}
	record(t, path, links, 300*time.Second)
}

func record(t *testing.T, path string, links []*recordedLink, length time.Duration) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	began := time.Now()
	for recorded := time.Duration(0); recorded < length; recorded += tick {
		if time.Since(began) < recorded {
			<-ticker.C
		}
		for _, l := range links {
			l.note()
		}
	}
	file := must.Get(os.Create(path))
	defer file.Close()
	packed := gzip.NewWriter(file)
	for _, l := range links {
		must.Get(fmt.Fprintln(packed, l.name+l.line.String()))
	}
	must.Succeed(t, packed.Close())
}

func nextID(m *testkit.Mesh) string { return fmt.Sprint("execution-node-", len(m.Nodes)) }

type recordedLink struct {
	scenario
	from, to         *mesh.Node
	first, second    *mesh.Payload
	tap              *slowpath.Path
	lastUp, lastDown uint64
	line             strings.Builder
}

func join(t *testing.T, m *testkit.Mesh, s scenario) *recordedLink {
	l := &recordedLink{scenario: s, first: m.Transmit(s.long), second: m.Transmit(s.later)}
	var entry *slowpath.Path
	if s.buffered {
		l.tap = slowpath.Start(t, m.HopAddr(mesh.WSS), slowpath.Options{})
		entry = slowpath.Start(t, l.tap.Address, s.path)
	} else {
		l.tap = slowpath.Start(t, m.HopAddr(mesh.WSS), s.path)
		entry = l.tap
	}
	l.from, l.to = m.Control, m.Join(mesh.NodeOptions{ID: nextID(m), Peer: "wss://" + entry.Address})
	if s.control {
		l.from, l.to = l.to, m.Hop
	}
	return l
}

// start spreads the jobs out, as each takes a second of CPU to begin. Their
// outcome does not matter: on a narrow path some outlast the recording.
func (l *recordedLink) start(delay time.Duration) {
	l.lastUp, l.lastDown = l.tap.BytesUp.Load(), l.tap.BytesDown.Load()
	for i := range l.copies {
		time.AfterFunc(delay+time.Duration(i)*41*time.Second/time.Duration(l.copies), func() {
			_ = l.from.RunPlaybook(l.to, l.first, recordLength)
		})
	}
	time.AfterFunc(delay+55*time.Second, func() {
		for range l.times {
			_ = l.from.RunPlaybook(l.to, l.second, recordLength)
			time.Sleep(8 * time.Second)
		}
	})
}

func (l *recordedLink) note() {
	up, down := l.tap.BytesUp.Load(), l.tap.BytesDown.Load()
	fmt.Fprintf(&l.line, " %d/%d", up-l.lastUp, down-l.lastDown)
	if l.to.Submissions() > 0 {
		l.line.WriteString("!")
	}
	l.lastUp, l.lastDown = up, down
}
