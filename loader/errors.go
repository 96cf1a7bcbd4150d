package loader

import (
	"context"
	"errors"
	"fmt"
	"os"

	"tiercache/conf"
	"tiercache/loader/connect"
)

// ErrOverloaded matches the errors of loads that the budget, its queue or the
// breaker refused. Any other error is a load that failed.
var ErrOverloaded = errors.New("the database is overloaded")

// A cause is the part of an error that is safe to show to a client.
type cause string

func (c cause) Error() string { return string(c) }

// Is makes the refusals match ErrOverloaded.
func (c cause) Is(target error) bool {
	return target == ErrOverloaded && (c == errQueueFull || c == errQueueTimeout || c == errBreakerOpen || c == errNoSpare)
}

const (
	errQueueFull    cause = "the database's queue is full"
	errQueueTimeout cause = "the database's budget had no room in time"
	errBreakerOpen  cause = "the database's circuit breaker is open"
	errNoSpare      cause = "the database's budget has nothing to spare"

	errUnreachable     cause = "the database cannot be reached"
	errTimeout         cause = "the query timed out"
	errFailed          cause = "the query failed"
	errManyRows        cause = "the query returned more than one row"
	errDuplicateColumn cause = "the query returned two columns of one name"
	errNoColumns       cause = "the query returned no columns"
	errManyColumns     cause = "the query returned more than one column"
	errUnclearBit      cause = "the query returned a BIT expression that reads as two numbers"
	errIncomparable    cause = "the key has a value that its column's type cannot be compared with"
	errTooLarge        cause = "the query's result is too large: the limit is 32 MB"
	errColumnCount     cause = "the query returned the wrong number of columns for the format"
	errBadScore        cause = "the query returned a score that is not a number"
	errNoExpires       cause = "the query did not return the column that expires names"
	errBadEnd          cause = "the expires column holds something that is not a time"
	errMilliseconds    cause = "the expires column holds a number that looks like milliseconds, not Unix seconds"
	errNotOurKey       cause = "the key does not match the loader's pattern"
	errMisspelt        cause = "the key is not in its column's one spelling"
)

var errManyElements = cause(fmt.Sprintf("the query's result is too large: the limit is %d elements", conf.MaxElements))

// Cause says in a few fixed words why a load failed or was refused. Unlike the
// error's own text it holds no SQL, data, user name or address.
func Cause(err error) string {
	if fault, ok := errors.AsType[*connect.Fault](err); ok {
		return string(fault.Cause)
	}
	if c, ok := errors.AsType[cause](err); ok {
		return string(c)
	}
	if errors.Is(err, ErrOverloaded) {
		return ErrOverloaded.Error()
	}
	return string(errFailed)
}

func because(c cause, detail error) error { return fmt.Errorf("%w: %w", c, detail) }

// unconnected is a failure to connect. It counts as errUnreachable, but does not blame a server that is up.
func unconnected(err error) error {
	if fault, ok := errors.AsType[*connect.Fault](err); ok {
		return faultError{fault}
	}
	return because(errUnreachable, err)
}

type faultError struct{ fault *connect.Fault }

func (e faultError) Error() string   { return e.fault.Error() }
func (e faultError) Unwrap() []error { return []error{e.fault, errUnreachable} }

// connectionError names the cause of a connection's failure in mid-statement.
func connectionError(ctx context.Context, err error) error {
	if ctx.Err() != nil || errors.Is(err, os.ErrDeadlineExceeded) {
		return because(errTimeout, err)
	}
	return because(errUnreachable, err)
}

// MayPass reports an error that another try may not meet: the database is busy, locked or away.
func MayPass(err error) bool { return errors.Is(err, ErrOverloaded) || isOutage(err) }

// isOutage tells the database's troubles from those of one query or one key.
func isOutage(err error) bool {
	return errors.Is(err, errUnreachable) || errors.Is(err, errTimeout)
}
