// Package report turns a status into tables of safe text, which the terminal and
// the status page both show.
package report

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/meshgate/meshgate/internal/admin/status"
)

// refusalsShown is the number of examples under each reason.
const refusalsShown = 3

// Table is the form that the terminal and the page share. Every cell has been
// through Printable.
type Table struct {
	Columns []Column
	Rows    []Row
}

// Column is a heading. Numeric columns align right.
type Column struct {
	Title   string
	Numeric bool
}

// Row has a cell for each column.
type Row struct {
	Cells []string
	// Troubled marks a row that the operator should look at.
	Troubled bool
}

func text(title string) Column   { return Column{Title: title} }
func number(title string) Column { return Column{Title: title, Numeric: true} }

func newTable(columns ...Column) *Table { return &Table{Columns: columns} }

func (t *Table) add(troubled bool, cells ...string) {
	for i, cell := range cells {
		cells[i] = Printable(cell)
	}
	t.Rows = append(t.Rows, Row{Cells: cells, Troubled: troubled})
}

// hideIfEmpty drops the named columns where no row has a value.
func (t *Table) hideIfEmpty(titles ...string) *Table {
	for i := len(t.Columns) - 1; i >= 0; i-- {
		used := slices.ContainsFunc(t.Rows, func(r Row) bool { return r.Cells[i] != Printable("") })
		if used || !slices.Contains(titles, t.Columns[i].Title) {
			continue
		}
		t.Columns = slices.Delete(t.Columns, i, i+1)
		for j := range t.Rows {
			t.Rows[j].Cells = slices.Delete(t.Rows[j].Cells, i, i+1)
		}
	}
	return t
}

// Report is a Status made ready to show.
type Report struct {
	Summary                       string
	Routes, Backends, Connections *Table
	Omitted                       int
	Refusals                      []Refusals
}

// Refusals is the recent refusals that share a reason.
type Refusals struct {
	Reason, Fix string
	Total       uint64
	Recent      *Table
}

// New lays out a status.
func New(s *status.Status) Report {
	r := Report{
		Summary: fmt.Sprintf("version %s, pid %d, %d of %d connections in use, %d opening",
			Printable(s.Version), s.PID, s.Admitted, s.MaxConnections, s.Opening),
		Routes:      routeTable(s.Routes),
		Backends:    backendTable(s.Routes),
		Connections: connectionTable(s.Connections),
		Omitted:     s.Omitted,
	}
	for _, group := range s.Refusals {
		r.Refusals = append(r.Refusals, Refusals{
			Reason: Printable(string(group.Reason)), Fix: Printable(group.Fix), Total: group.Total,
			Recent: refusalTable(group.Recent, s.Time),
		})
	}
	return r
}

func routeTable(routes []status.Route) *Table {
	t := newTable(text("Host"), text("Mode"), text("Source"),
		number("Active"), number("Held"), number("To backend"), number("To peer"))
	for _, route := range routes {
		mode := route.Mode
		if route.Draining {
			mode += ", draining"
		}
		t.add(route.Held > 0, route.Host, mode, route.Source, strconv.Itoa(route.Active), strconv.Itoa(route.Held),
			Bytes(route.BytesToBackend), Bytes(route.BytesToPeer))
	}
	return t
}

func backendTable(routes []status.Route) *Table {
	t := newTable(text("Backend"), text("Route"), text("Health"), number("Active"), text("Error"))
	for _, route := range routes {
		if len(route.Backends) == 0 && !route.Draining {
			t.add(true, "", route.Host, "down", "0", "the route has no backend")
		}
		for _, backend := range route.Backends {
			health, problem := "up", ""
			if !backend.Up {
				health, problem = "down", backend.Error
			}
			t.add(!backend.Up, backend.Address, route.Host, health, strconv.Itoa(backend.Active), problem)
		}
	}
	return t.hideIfEmpty("Error")
}

func connectionTable(connections []status.Connection) *Table {
	t := newTable(text("ID"), text("Peer"), text("SNI"), text("Node"), text("Site"), text("State"), number("Age"),
		number("To backend"), number("To peer"), text("Backend"), text("Hop sees"))
	for _, conn := range connections {
		age := time.Duration(conn.Duration * float64(time.Second))
		t.add(conn.State == "held", strconv.FormatUint(conn.ID, 10), conn.Peer, conn.SNI, conn.Node, tunnelText(conn.Transport, conn.Site), conn.State,
			Age(age), Bytes(conn.BytesToBackend), Bytes(conn.BytesToPeer), conn.Backend, conn.BackendLocal)
	}
	return t.hideIfEmpty("Site")
}

func refusalTable(refusals []status.Refusal, now time.Time) *Table {
	t := newTable(text("When"), text("Peer"), text("SNI"), text("Node"), text("Site"), text("Detail"))
	for _, refusal := range refusals[:min(len(refusals), refusalsShown)] {
		t.add(false, Age(now.Sub(refusal.Time))+" ago", refusal.Peer, refusal.SNI, refusal.Node,
			tunnelText(refusal.Transport, refusal.Site), refusal.Detail)
	}
	return t.hideIfEmpty("Node", "Site", "Detail")
}

// tunnelText is empty for a connection that came through no tunnel.
func tunnelText(transport, site string) string {
	if site == "" {
		return ""
	}
	return site + " (" + transport + ")"
}
