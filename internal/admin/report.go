package admin

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/meshgate/meshgate/internal/logging"
	"github.com/meshgate/meshgate/internal/pump"
)

// report is a Status made ready to show.
type report struct {
	// Health is one line: the Problems, if there are any, and then what else is Notable.
	Health               string
	Problems, Notable    bool
	ReloadError, Summary string
	// Facts are further lines of the summary.
	Facts                         phrases
	Nodes                         nodeReport
	Routes, Backends, Connections *table
	Refusals                      []refusalReport
}

// refusalReport is the recent refusals that share a reason.
type refusalReport struct {
	Reason, Fix string
	// Omitted is a sentence, or empty.
	Omitted string
	Total   uint64
	Recent  *table
}

func newReport(s *Status) report {
	r := report{
		Summary: fmt.Sprintf("version %s, pid %d, %d of %d connections in use, %d opening",
			cell(s.Version), s.PID, s.Admitted, s.MaxConnections, s.Opening),
		Nodes:       newNodeReport(&s.Nodes),
		Routes:      routeTable(s.Routes),
		Backends:    backendTable(s.Routes, s.Time),
		Connections: connectionTable(s.Connections),
		Problems:    len(s.Problems) > 0,
	}
	notes := remarks(s)
	r.Health = strings.Join(append([]string{health(s)}, notes...), " ")
	r.Notable = r.Problems || len(notes) > 0
	r.Connections.Omitted = s.Omitted
	r.Facts.addIf(s.MaxBufferMemory > 0, "%s of %s of buffer memory in use",
		formatBytes(uint64(s.BufferMemory)), formatBytes(uint64(s.MaxBufferMemory)))
	r.Facts.addIf(s.Config.File != "", "config %s, sha256 %.12s, loaded %s ago",
		cell(s.Config.File), cell(s.Config.SHA256), formatAge(s.Time.Sub(s.Config.LoadedAt)))
	for _, hint := range s.Hints {
		r.Facts = append(r.Facts, "hint: "+logging.Printable(hint))
	}
	if config := s.Config; config.ReloadError != "" {
		r.ReloadError = fmt.Sprintf("The reload of %s ago failed: %s", formatAge(s.Time.Sub(config.ReloadFailedAt)), cell(config.ReloadError))
	}
	for _, group := range s.Refusals {
		shown := refusalReport{Reason: cell(string(group.Reason)), Fix: cell(group.Fix), Total: group.Total}
		shown.Recent = refusalTable(group.Recent, s.Time)
		if group.Omitted > 0 {
			shown.Omitted = are(int(group.Omitted), "earlier refusal") + " not listed, as only the latest sources are kept."
		}
		r.Refusals = append(r.Refusals, shown)
	}
	return r
}

func health(s *Status) string {
	connected := Count(s.Nodes.Counts.Connected, "node") + " connected"
	switch {
	case len(s.Problems) > 0:
		return "Trouble: " + logging.Printable(strings.Join(s.Problems, "; ")) + "."
	case s.Nodes.Gateways == 0: // The site end of a tunnel knows no nodes.
		return "Healthy."
	case len(s.OtherBackendsDown) > 0:
		return "Healthy: " + connected + ", and no hop is down."
	default:
		return "Healthy: " + connected + ", and no backend is down."
	}
}

// remarks has a sentence for each thing that is no trouble, but that an operator must not miss.
func remarks(s *Status) (sentences phrases) {
	names := logging.Printable(strings.Join(s.Transferring, ", "))
	if more := s.Transfers - len(s.Transferring); more > 0 {
		names += fmt.Sprintf(" and %d more", more)
	}
	sentences.addIf(s.Transfers > 0, "%s transferring (%s).", are(s.Transfers, "link"), names)
	sentences.addIf(s.OldProcessLinks > 0, "%s draining in the process that an upgrade replaced.", are(s.OldProcessLinks, "link"))
	down := len(s.OtherBackendsDown)
	sentences.addIf(down > 0, "%s outside the mesh %s down (%s).",
		Count(down, "backend"), verb(down, "is", "are"), cell(examples(s.OtherBackendsDown)))
	return sentences
}

func routeTable(routes []Route) *table {
	t := newTable(text("Host"), text("Mode"), text("Source"),
		number("Active"), number("Held"), number("To backend"), number("To peer"))
	for _, route := range routes {
		mode := route.Mode
		if route.Removed {
			mode += ", draining"
		}
		t.add(route.Host, route.Held > 0, route.Host, mode, route.Source, strconv.Itoa(route.Active), strconv.Itoa(route.Held),
			formatBytes(route.BytesToBackend), formatBytes(route.BytesToPeer))
	}
	return t
}

func backendTable(routes []Route, now time.Time) *table {
	t := newTable(text("Backend"), text("Route"), text("Health"), text("Answered"), number("Active"), text("Error"))
	for _, route := range routes {
		if len(route.Backends) == 0 && !route.Removed {
			t.add(route.Host, true, "", route.Host, "down", "", "0", "the route has no backend")
		}
		for _, backend := range route.Backends {
			health, answered, problem := "up", "", ""
			if !backend.LastAnswered.IsZero() {
				answered = formatAge(now.Sub(backend.LastAnswered)) + " ago"
			} else if backend.Active == 0 {
				health = "not tried yet"
			}
			if !backend.Up {
				health, problem = "down", backend.LastError
			}
			t.add(route.Host+" "+backend.Address, !backend.Up,
				backend.Address, route.Host, health, answered, strconv.Itoa(backend.Active), problem)
		}
	}
	return t.hideIfEmpty("Answered", "Error")
}

func connectionTable(connections []Connection) *table {
	t := newTable(text("ID"), text("Peer"), text("SNI"), text("Node"), text("Site"), text("State"), text("Activity"), number("Age"),
		number("To backend"), number("To peer"), text("Backend"), text("Hop sees"))
	for _, conn := range connections {
		age := time.Duration(conn.Duration * float64(time.Second))
		id := strconv.FormatUint(conn.ID, 10)
		if conn.OldProcess {
			conn.State += ", draining"
		}
		t.add(id, conn.State == "held", id, pump.AddrText(conn.Peer), conn.SNI, cmp.Or(conn.Node, conn.Expected),
			tunnelText(conn.Transport+resumeText(&conn), conn.Site), conn.State, conn.Activity, formatAge(age),
			withRate(conn.BytesToBackend, conn.RateToBackend), withRate(conn.BytesToPeer, conn.RateToPeer),
			conn.Backend, pump.AddrText(conn.BackendLocal))
	}
	return t.hideIfEmpty("Site", "Activity")
}

func withRate(total, rate uint64) string {
	if rate == 0 {
		return formatBytes(total)
	}
	return formatBytes(total) + " (" + Rate(rate) + ")"
}

func refusalTable(refusals []Refusal, now time.Time) *table {
	t := newTable(text("Last"), number("Times"), text("Peer"), text("SNI"), text("Node"), text("Site"), text("Detail"))
	for _, refusal := range refusals {
		t.add(refusal.Peer.Addr().String()+" "+refusal.SNI+" "+refusal.Node+" "+refusal.Site, false,
			formatAge(now.Sub(refusal.Time))+" ago", strconv.FormatUint(refusal.Count, 10), pump.AddrText(refusal.Peer), refusal.SNI,
			cmp.Or(refusal.Node, refusal.Expected), tunnelText(refusal.Transport, refusal.Site), refusal.Detail)
	}
	return t.hideIfEmpty("Node", "Site", "Detail")
}

func resumeText(conn *Connection) (text string) {
	if conn.Resumes != nil && *conn.Resumes > 0 {
		text = fmt.Sprintf(", resumed %d×", *conn.Resumes)
	}
	if conn.Waiting > 0 {
		text += fmt.Sprintf(", waiting %.0fs", conn.Waiting)
	}
	return text
}

// tunnelText is empty for a connection that came through no tunnel.
func tunnelText(transport, site string) string {
	if site == "" {
		return ""
	}
	return site + " (" + transport + ")"
}
