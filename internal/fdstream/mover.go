package fdstream

// Mover passes connections to another process. Both methods return how many moved.
type Mover interface {
	Save(stream Stream, commit func() error) (int, error)
	Load(stream Stream, commit func() error) (int, error)
}

// Precopier is a [Mover] that can pass most of its state while traffic still flows.
// Each method returns the mover of the rest. If that is never used, the sender loses nothing.
type Precopier interface {
	SendPrecopy(stream Stream) (Mover, error)
	ReceivePrecopy(stream Stream) (Mover, error)
}
