// Package admin is what operators see of a running meshgate, and how they reach it.
//
// A [Status] is read from a [Source] and narrowed by a [Filter]. A report lays it
// out as tables of safe text, which the terminal and the status page both show.
//
// There are two servers. The control socket is the only way to change a running
// gateway, apart from signals. The metrics port is read-only, and serves the
// probes, the metrics and the page.
package admin
