package daemon

import (
	"context"
	"encoding/gob"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/handover"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/proxy"
)

const (
	reportInterval = time.Second
	// firstReportWait keeps status from calling a node absent just before the first
	// report comes. 0b80fab sends none.
	firstReportWait = 500 * time.Millisecond
)

// linkReport is what a replaced process tells its successor of the links that could
// not move, and of those in still older processes. It travels as gob, which passes
// over the fields that one end lacks.
type linkReport struct {
	Links []proxy.ConnInfo
	Ended []proxy.Event
}

// reportLinks keeps the successor's view of this process's links true, until finish.
func (o *observed) reportLinks(successor *handover.Successor) (finish func()) {
	var mu sync.Mutex
	var ended []proxy.Event
	o.Record().Observe(func(event proxy.Event) {
		mu.Lock()
		defer mu.Unlock()
		ended = append(ended, event)
	})
	encoder := gob.NewEncoder(successor)
	send := func(time.Time) {
		report := linkReport{Links: o.Connections()}
		mu.Lock()
		report.Ended, ended = ended, nil
		mu.Unlock()
		_ = encoder.Encode(report) // A successor that has gone needs none.
	}
	ctx, stop := context.WithCancel(context.Background())
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		send(time.Now())
		resource.Every(ctx, reportInterval, send)
		send(time.Now())
	}()
	return func() {
		stop()
		select {
		case <-sent:
		case <-time.After(reportInterval): // A successor that hangs must not keep this process.
		}
	}
}

// followReports takes the old process's reports until it has no links left. Its
// bytes and closes count as this process's own.
func (o *observed) followReports(channel io.Reader) {
	known := sync.OnceFunc(func() { close(o.oldLinksKnown) })
	time.AfterFunc(firstReportWait, known)
	defer known()
	defer o.oldLinks.Store(nil)
	before := map[uint64]*proxy.ConnInfo{}
	for decoder := gob.NewDecoder(channel); ; {
		var report linkReport
		if decoder.Decode(&report) != nil {
			return
		}
		gone := map[uint64]bool{}
		for _, event := range report.Ended {
			gone[event.Conn.ID] = true
			o.Record().AddBytes(before[event.Conn.ID], &event.Conn)
			o.Record().AddEnded(event)
		}
		links := slices.DeleteFunc(report.Links, func(link proxy.ConnInfo) bool { return gone[link.ID] })
		latest := make(map[uint64]*proxy.ConnInfo, len(links))
		for i := range links {
			link := &links[i]
			link.OldProcess = true
			o.Record().AddBytes(before[link.ID], link)
			latest[link.ID] = link
		}
		before = latest
		o.oldLinks.Store(&links)
		known()
	}
}

// linksOfOldProcess returns a list that must not be changed.
func (o *observed) linksOfOldProcess() []proxy.ConnInfo {
	if o.oldLinksKnown != nil {
		<-o.oldLinksKnown
	}
	if links := o.oldLinks.Load(); links != nil {
		return *links
	}
	return nil
}

// withOldLinks adds the old process's links to the routes and backends that they use.
func (o *observed) withOldLinks(stats proxy.Stats) proxy.Stats {
	byRoute, byBackend := map[string]int{}, map[string]int{}
	for _, link := range o.linksOfOldProcess() {
		byRoute[link.Route]++
		byBackend[link.Backend]++
	}
	for i := range stats.Routes {
		route := &stats.Routes[i]
		route.Active += byRoute[route.Host]
		for j := range route.Backends {
			route.Backends[j].Active += byBackend[route.Backends[j].Address]
		}
	}
	return stats
}
