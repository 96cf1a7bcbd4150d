// Package check holds what the parts of a node report to `tiercache check`.
package check

// Result is one thing that was tried.
type Result struct {
	What string
	// Err is nil if it worked.
	Err error
	// Remedy tells the user what to change when Err is set.
	Remedy string
	// Note is worth knowing, though it worked.
	Note string
}
