// Package hidden lets a public type offer something to this module's other
// packages, and to no one else. Whatever it exported would have to stay for ever.
package hidden

// Holder adds no exported name to a type that embeds it under an unexported alias.
type Holder[T any] struct{ held T }

// Hold returns a holder of value.
func Hold[T any](value T) Holder[T] { return Holder[T]{value} }

func (h Holder[T]) get() T { return h.held }

// Of returns what a type that embeds a [Holder] offers.
func Of[T any](holder interface{ get() T }) T { return holder.get() }
