package fdstream

// Mover passes connections to another process. Both methods return how many moved.
type Mover interface {
	Save(stream Stream, commit func() error) (int, error)
	Load(stream Stream, commit func() error) (int, error)
}

// Holder lets a public type offer a [Mover] to this module's other packages
// without exporting anything: the type embeds it under an unexported alias.
type Holder struct{ held Mover }

// Hold returns a holder of m.
func Hold(m Mover) Holder { return Holder{m} }

func (h Holder) heldMover() Mover { return h.held }

// MoverOf returns the mover of a type that embeds a [Holder], such as the proxy's Server.
func MoverOf(holder interface{ heldMover() Mover }) Mover { return holder.heldMover() }
