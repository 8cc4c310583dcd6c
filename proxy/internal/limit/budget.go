package limit

const (
	// Each queue has places for a whole large mesh redialling at once, and bytes
	// for their hellos several times over.
	maxOpening, maxOpeningBytes = 10_000, 32 << 20
	maxHeld, maxHeldBytes       = 20_000, 64 << 20
	maxPipes                    = 128
	maxProbes, maxLookups       = 128, 16
	// fixedDescriptors covers listeners, logs, refusals and the like.
	fixedDescriptors = 32
	// A look-up asks for IPv4 and IPv6 addresses at once, and there are two queues of them.
	descriptorsPerLookup = 4
	// A loop has three epoll instances, a timer and a way to be woken.
	descriptorsPerLoop = 5
)

// Budget divides a process's descriptors, so that no one use can starve another.
type Budget struct {
	// Loops is how many event loops may run.
	Loops int
	// Pipes is how many splice pipes may be open.
	Pipes int
	// Probes and Lookups are how many probes of backends, and DNS look-ups, may run at once.
	Probes, Lookups int
	// Connections is how many connections, of two descriptors each, fit.
	Connections int
	sockets     int
}

// NewBudget divides limit descriptors, for an engine that wants the given number of loops.
func NewBudget(limit, loops int) Budget {
	loops = min(loops, max(limit/256, 1))
	pipes := min(limit/64, maxPipes)
	probes, lookups := min(max(limit/32, 2), maxProbes), min(max(limit/128, 1), maxLookups)
	scrapes := min(max(limit/32, 8), 64) // What the metrics port keeps open.
	sockets := max(limit-fixedDescriptors-scrapes-descriptorsPerLoop*loops-2*pipes-probes-descriptorsPerLookup*lookups, limit/3)
	openingFloor := min(max(sockets/32, 2), 1024)
	return Budget{
		Loops: loops, Pipes: pipes, Probes: probes, Lookups: lookups,
		Connections: max((sockets-openingFloor)/2, 1), sockets: sockets,
	}
}

// Tunnel bounds the sockets of the tunnel's end: its carriers and its ends of
// links. They may have what admitted connections do not, up to a share that
// fits two for each link and some carriers without one.
func (b Budget) Tunnel(admitted int) int { return min(b.sockets*9/16, 2*(b.Connections-admitted)) }

// Beside is the budget that a tunnel with that many sockets leaves. A quarter more
// is kept for it, since a link that resumes needs a new carrier before the old one goes.
func (b Budget) Beside(tunnel int) Budget {
	b.sockets -= tunnel
	b.Connections -= (tunnel + tunnel/4 + 1) / 2
	return b
}

// Opening bounds the clients that have yet to finish a hello. They may borrow
// what admitted connections do not use, as they are shed when those need it.
func (b Budget) Opening(admitted int) Size {
	return Size{Count: min(max(b.sockets-2*admitted, 2), maxOpening), Bytes: maxOpeningBytes}
}

// Held bounds the peers that wait for a backend. It leaves a tenth of total,
// so that one dead hop cannot fill the gateway.
func Held(total int) Size {
	return Size{Count: min(total-total/10, maxHeld), Bytes: maxHeldBytes}
}
