package budget

// Holder lets a public type offer its budget to this module's other packages
// without exporting anything: the type embeds it under an unexported alias.
type Holder struct{ held *Budget }

// Hold returns a holder of b.
func Hold(b *Budget) Holder { return Holder{b} }

func (h Holder) heldBudget() *Budget { return h.held }

// Of returns the budget of a type that embeds a [Holder], such as the proxy's
// Server and Conn.
func Of(holder interface{ heldBudget() *Budget }) *Budget { return holder.heldBudget() }
