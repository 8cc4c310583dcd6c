// Package soak is `bench soak`: a long run of many peers through the real
// binary, which must lose nothing while it is reloaded, upgraded and leaned on.
//
// The gateway runs with metrics on and a drain of 2 s, in a network namespace
// of its own where that is allowed. With --memory-limit it gets a memory cgroup,
// v1 or v2; under v2 the parent must be the root, or a group with no processes.
//
// # Steps
//
//  1. Cost. It connects a tenth of the peers, then all of them, and at each size
//     reads the gateway's CPU, memory and descriptors per connection.
//  2. Rounds of about 30 s, and at least eight, fill --duration. Each adds silent
//     clients and up to 30 downloads that stall until every buffer is full, stops a
//     second route's backend so that its peers are held, and reloads three times.
//     In the first half of the rounds, up to 160 relay peers also send 1 MiB each to
//     a hop that takes nothing for 2 s, and the gateway is upgraded. The backend
//     returns, the readers resume, and memory and descriptors are sampled. The
//     second half has no upgrade, because a new process would hide a leak.
//     Every fourth round drains a route under idle peers and a stream. In the first
//     half, every fourth also restarts the gateway, through a stand-in for systemd.
//  3. Relay storm. The relay peers dial at once, against an RSA-4096 key. The longest
//     waits of an open link and of /readyz include the generator's own delays.
//  4. Redial storm. Every peer hangs up, and all dial again in the same instant. As
//     they share their cores with the backend, they finish their handshakes 64 at a time.
//  5. Sites. A second gateway, with an RSA-4096 key and held to --cpu-limit, serves
//     --sites processes of `meshgate connect`, each with an idle link. In each round
//     it is upgraded, and then five of the sites are, while links open through them and
//     are reset. There is a round for each 2 minutes of --duration, and at least two.
//
// Each stream runs at 16 Mbit/s, and has a twin on a resumable link. An upgrade's pause is the longest round trip of
// four probes that each send every 2 ms while it happens.
//
// # Checks
//
//   - No connection is lost or refused, except those cut by their own backend's
//     restart, and held peers get in when it returns.
//   - Every byte comes back, in order.
//   - Silent clients are dropped, in rounds that outlast timeouts.hello.
//   - In the last process, after its first round, the median memory of the last third
//     of the samples is within 8 MiB or 10% of the first third's. The same holds for
//     descriptors over all samples, within 32.
//   - CPU and memory per connection at full size are at most 1.5 times those at a
//     tenth. Memory leaves out the program's code, and the tenth counts as at least
//     1 MiB. This is judged from 5,000 peers and 80 s.
//   - Every site's link is in a tunnel, and resumes within 21 s of an upgrade. No upgrade of a site fails.
//   - In each storm every peer gets in, and /readyz never fails in the relay's.
//   - Nothing in the cgroup is killed, and its charge stays within the limit. That is
//     sampled every 20 ms, with socket buffers and without cached files.
package soak
