package fdstream

// Mover passes connections to another process. Both methods return how many moved.
type Mover interface {
	Save(stream Stream, commit func() error) (int, error)
	Load(stream Stream, commit func() error) (int, error)
}
