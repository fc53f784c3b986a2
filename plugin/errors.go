package plugin

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/containernetworking/cni/pkg/types"
)

// A codedError gives an error its CNI error code.
type codedError struct {
	code uint
	error
}

func (e codedError) Unwrap() error { return e.error }

func withCode(code uint, err error) error {
	if err == nil {
		return nil
	}
	return codedError{code, err}
}

func invalidConfig(key string, problem error) error {
	return withCode(types.ErrInvalidNetworkConfig, fmt.Errorf("config key %s: %w", key, problem))
}

// toCNIError keeps the whole text; skel would print only a wrapped *types.Error.
func toCNIError(err error) error {
	if err == nil {
		return nil
	}
	code := types.ErrInternal
	if ours, ok := errors.AsType[codedError](err); ok {
		code = ours.code
	} else if theirs, ok := errors.AsType[*types.Error](err); ok && theirs.Code != 0 {
		code = theirs.Code
	}
	return types.NewError(code, Type+": "+err.Error(), "")
}

func ioFailure(err error) error { return withCode(types.ErrIOFailure, err) }

func tryAgain(err error) error { return withCode(types.ErrTryAgainLater, err) }

// joinErrors is errors.Join on one line, as runtimes put errors into log lines and events.
func joinErrors(first, second error) error {
	if first == nil || second == nil {
		return cmp.Or(first, second)
	}
	return fmt.Errorf("%w; %w", first, second)
}
