package compare

import (
	"time"

	"github.com/meshgate/meshgate/bench/internal/generator"
)

// workloads has every target, in the order of the table.
var workloads = []workload{
	{"paths", 112 * time.Second, unpinned, []goal{
		{name: "**A job that uploads 2 MiB, at a round trip of 100 ms with 1% loss each way**: s", rivals: atDefaults, target: 0.4},
		{name: "The same, beside HAProxy with `cc bbr`: s", rivals: []string{haproxyBBR}, target: 1.1},
		{name: "The same, through `meshgate connect`: s", subject: tunnel, rivals: atDefaults, target: 0.4},
		{name: "A job that prints 2 MiB there, through `meshgate connect`: s",
			subject: tunnel + printing, rivals: []string{nginx + printing}, target: 0.5},
		{name: "The upload with no loss: s", subject: meshgate + clean, rivals: []string{nginx + clean}, target: 1.05},
		{name: "The upload at 4 Mbit/s: s", subject: meshgate + slow, rivals: []string{nginx + slow}, target: 1.05},
	}, distantJobs},
	{"job", 50 * time.Second, unpinned, []goal{
		{name: "**A live job on loopback** that echoes 4 MiB: s", rivals: atDefaults, target: 1},
		{name: "Its CPU: ms", figure: 1, rivals: atDefaults, target: 0.9},
		{name: "Its CPU through the relay: ms", figure: 1, subject: relay, rivals: []string{nginxRelay}, target: 0.7},
		{name: "Its time over `tls`: s", subject: overTLS, rivals: []string{meshgate}, target: 1.1},
		{name: "Its time over `quic`: s", subject: overQUIC, rivals: []string{meshgate}, target: 1.25},
	}, liveJob},
	{"replay-job", 12 * time.Second, ownCores, []goal{{name: "A job replayed: CPU µs a record", target: 0.5}}, replayJob},
	{"mesh", 70 * time.Second, unpinned, []goal{{name: "A live idle mesh of 75 nodes: CPU µs/s a link", target: 1}}, idleMesh},
	{"replay-idle", 13 * time.Second, ownCores, []goal{{name: "1,000 idle nodes replayed: CPU µs a message", target: 0.5}}, replayIdle},

	{"records", 3 * time.Second, ownCores, []goal{{name: "**Passthrough** of 1,300-byte records at 20,000/s: CPU µs each", target: 0.5}},
		records(generator.Stream{RecordSize: recordSize, PerSecond: 20_000}, cpuPerRecord(recordSize))},
	{"heartbeats", 4 * time.Second, ownCores, []goal{{name: "Heartbeats at 200/s: CPU µs each", target: 1}}, heartbeats},
	{"window", 7 * time.Second, ownCores, []goal{{name: "Records with 41 KB in flight: Gbit/s", atLeast: true, target: 0.9}},
		records(generator.Stream{RecordSize: recordSize, Window: 41_600}, gigabitsPerSecond)},
	{"ping-pong", 6 * time.Second, ownCores, []goal{{name: "Ping-pong on 64 connections: CPU µs each", target: 1.05}}, pingPong},
	{"not-mesh", 8 * time.Second, ownCores, []goal{
		{name: "A message every 10 ms on a `mesh: false` route: p90 delay, µs", target: 1.1},
	}, notMesh},
	{"latency", 6 * time.Second, ownCores, []goal{{name: "Ping p99 beside a stream of 2 Gbit/s: µs", target: 0.8}}, latency},
	{"connect", 8 * time.Second, ownCores, []goal{{name: "New connections a second", atLeast: true, target: 1}}, connect},
	{"bulk", 12 * time.Second, ownCores, []goal{
		{name: "Bulk, 8 streams: Gbit/s", atLeast: true, target: 1},
		{name: "Its CPU: s per GB", figure: 1, target: 1.05},
	}, bulk},
	{"bulk-quota", 8 * time.Second, ownCores, []goal{{name: "Bulk on a quarter of a core: Gbit/s", atLeast: true, target: 1.15}}, bulkInQuota},
	{"distant", 24 * time.Second, ownCores, []goal{
		{name: "One stream from a node 50 ms away: Gbit/s", atLeast: true, target: 0.95},
		{name: "One stream to that node: Gbit/s", figure: 1, atLeast: true, target: 0.95},
	}, distantStreams},
	{"idle", 12 * time.Second, ownCores, []goal{
		{name: "8,000 idle connections: bytes each", target: 0.5},
		{name: "Their descriptors each", figure: 1, target: 1},
	}, idleConnections},
	{"upgrade", 12 * time.Second, unpinned, []goal{{name: "Longest pause in upgrades of 8,000 links: ms", limit: 500, target: 1}}, upgrade},

	{"relay", 10 * time.Second, ownCores, []goal{
		{name: "**The relay** at 20,000 messages/s: CPU µs each", target: 0.6},
		{name: "Unpaced: CPU µs each", figure: 1, target: 1.2},
		{name: "Ping-pong on 64 links: CPU µs each", figure: 2, target: 1.2},
	}, relayMessages},
	{"relay-idle", 14 * time.Second, ownCores, []goal{{name: "1,000 idle relay links: bytes each", target: 0.7}}, idleRelayLinks},
	{"tunnel-bulk", 6 * time.Second, unpinned, []goal{
		{name: "**One upload in a tunnel** over `tls`: Gbit/s", subject: overTLS, atLeast: true, target: 3},
	}, tunnelBulk},
}

var atDefaults = []string{nginx, haproxy}
