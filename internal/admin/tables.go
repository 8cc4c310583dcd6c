package admin

import (
	"fmt"
	"slices"
	"strconv"
	"time"
)

// refusalsShown is the number of examples under each reason.
const refusalsShown = 3

// table is the form that the terminal and the page share. Every cell has been
// through printable.
type table struct {
	Columns []column
	Rows    []row
}

type column struct {
	Title   string
	Numeric bool
}

type row struct {
	Cells []string
	// Troubled marks a row that the operator should look at.
	Troubled bool
}

func words(title string) column  { return column{Title: title} }
func number(title string) column { return column{Title: title, Numeric: true} }

func newTable(columns ...column) *table { return &table{Columns: columns} }

func (t *table) add(troubled bool, cells ...string) {
	for i, cell := range cells {
		cells[i] = printable(cell)
	}
	t.Rows = append(t.Rows, row{Cells: cells, Troubled: troubled})
}

// hideIfEmpty drops the named columns where no row has a value.
func (t *table) hideIfEmpty(titles ...string) *table {
	for i := len(t.Columns) - 1; i >= 0; i-- {
		used := slices.ContainsFunc(t.Rows, func(r row) bool { return r.Cells[i] != printable("") })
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

// report is a Status made ready to show.
type report struct {
	Summary                       string
	Routes, Backends, Connections *table
	Omitted                       int
	Refusals                      []refusalReport
}

type refusalReport struct {
	Reason, Fix string
	Total       uint64
	Recent      *table
}

func newReport(status *Status) report {
	r := report{
		Summary: fmt.Sprintf("version %s, pid %d, %d of %d connections in use, %d opening",
			printable(status.Version), status.PID, status.Admitted, status.MaxConnections, status.Opening),
		Routes:      routeTable(status.Routes),
		Backends:    backendTable(status.Routes),
		Connections: connectionTable(status.Connections),
		Omitted:     status.Omitted,
	}
	for _, group := range status.Refusals {
		r.Refusals = append(r.Refusals, refusalReport{
			Reason: printable(string(group.Reason)), Fix: printable(group.Fix), Total: group.Total,
			Recent: refusalTable(group.Recent, status.Time),
		})
	}
	return r
}

func routeTable(routes []Route) *table {
	t := newTable(words("Host"), words("Mode"), words("Source"),
		number("Active"), number("Held"), number("To backend"), number("To peer"))
	for _, route := range routes {
		mode := route.Mode
		if route.Draining {
			mode += ", draining"
		}
		t.add(route.Held > 0, route.Host, mode, route.Source, strconv.Itoa(route.Active), strconv.Itoa(route.Held),
			formatBytes(route.BytesToBackend), formatBytes(route.BytesToPeer))
	}
	return t
}

func backendTable(routes []Route) *table {
	t := newTable(words("Backend"), words("Route"), words("Health"), number("Active"), words("Error"))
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

func connectionTable(connections []Connection) *table {
	t := newTable(words("ID"), words("Peer"), words("SNI"), words("Node"), words("Site"), words("State"), number("Age"),
		number("To backend"), number("To peer"), words("Backend"), words("Hop sees"))
	for _, conn := range connections {
		age := time.Duration(conn.Duration * float64(time.Second))
		t.add(conn.State == "held", strconv.FormatUint(conn.ID, 10), conn.Peer, conn.SNI, conn.Node, tunnelText(conn.Transport, conn.Site), conn.State,
			formatAge(age), formatBytes(conn.BytesToBackend), formatBytes(conn.BytesToPeer), conn.Backend, conn.BackendLocal)
	}
	return t.hideIfEmpty("Site")
}

func refusalTable(refusals []Refusal, now time.Time) *table {
	t := newTable(words("When"), words("Peer"), words("SNI"), words("Node"), words("Site"), words("Detail"))
	for _, refusal := range refusals[:min(len(refusals), refusalsShown)] {
		t.add(false, formatAge(now.Sub(refusal.Time))+" ago", refusal.Peer, refusal.SNI, refusal.Node,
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
