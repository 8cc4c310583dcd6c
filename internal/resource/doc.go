// Package resource shares out the process's memory and processor.
//
// cgroup.go reads the limits that Linux control groups put on the process,
// whether a container runtime or a systemd unit set them.
//
// A [Budget] shares one amount of memory among the large buffers of all links:
// the kernel's socket buffers, pipes, relay messages and tunnel windows. Each
// link has small buffers of its own, outside the budget, so running out slows
// links down and never stops one.
//
// The [Queue] paces the CPU work of TLS and QUIC handshakes, so that a storm of
// new peers cannot take the processor from open links and probes. A handshake
// gives up the processor whenever it waits for the network, so a slow or silent
// peer delays nobody. Handshakes under way go first, and new ones start in
// rotation among their sources. Under a CPU quota the queue rests in between,
// since the kernel stops every thread of a process that has used up its quota.
//
// When a process has been stopped, frozen or starved, its timers are all due at
// once and would fire before the bytes that came meanwhile are read. A [Timer]
// that finds itself late waits a little longer first.
package resource
