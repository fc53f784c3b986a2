package netconf

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"cni-ledger/internal/cnierr"
	"cni-ledger/state"
)

// A keyReader reads the keys of a JSON object one at a time. It remembers the
// first bad one, with its full path, and answers with the default.
type keyReader struct {
	object state.Object
	parent *keyReader
	path   string
	err    error
	// exact is for the ledger's own keys. libcni and plugins read theirs in any letter case.
	exact bool
}

// Invalid returns the error for a bad value of a config key.
func Invalid(key string, problem error) error {
	return cnierr.Wrap(types.ErrInvalidNetworkConfig, fmt.Errorf("config key %s: %w", key, problem))
}

func keysOf(object state.Object) *keyReader { return &keyReader{object: object} }

func (k *keyReader) note(key string, problem error) {
	switch {
	case problem == nil:
	case k.parent != nil:
		k.parent.note(k.path+"."+key, problem)
	default:
		k.err = cmp.Or(k.err, Invalid(key, problem))
	}
}

// spellings returns the object's keys that stand for key, in the order in which
// a plugin reads them from libcni, which sorts.
func (k *keyReader) spellings(key string) (found []string) {
	for spelling := range k.object {
		if strings.EqualFold(spelling, key) {
			found = append(found, spelling)
		}
	}
	slices.Sort(found)
	return found
}

// value returns nil for a key that is missing or null.
func (k *keyReader) value(key string) (value json.RawMessage) {
	for _, spelling := range k.spellings(key) {
		if (spelling == key || !k.exact) && string(k.object[spelling]) != "null" {
			value = k.object[spelling]
		}
	}
	return value
}

// readKey does not quote a value of the wrong type, which may be a secret.
func readKey[T any](k *keyReader, key, wanted string, fallback T) T {
	if k.value(key) == nil {
		return fallback
	}
	var value T
	if json.Unmarshal(k.value(key), &value) != nil {
		k.note(key, errors.New("must be "+wanted))
		return fallback
	}
	return value
}

func (k *keyReader) text(key string) string { return readKey(k, key, "a string", "") }

func (k *keyReader) capabilities() (declared map[string]bool) {
	for _, spelling := range k.spellings("capabilities") {
		if json.Unmarshal(k.object[spelling], &declared) != nil {
			k.note(spelling, errors.New("must be an object of true and false values"))
			return nil
		}
	}
	return declared
}

func (k *keyReader) child(key string) *keyReader { return k.descend(key, k.value(key)) }

func (k *keyReader) descend(path string, value json.RawMessage) *keyReader {
	child := &keyReader{parent: k, path: path}
	if value != nil && json.Unmarshal(value, &child.object) != nil {
		k.note(path, errors.New("must be an object"))
	}
	return child
}

func (k *keyReader) duration(key string, fallback, least time.Duration) time.Duration {
	const wanted = `a duration such as "30s" or "2m"`
	if k.value(key) == nil {
		return fallback
	}
	text := readKey(k, key, wanted, "")
	value, err := time.ParseDuration(text)
	switch {
	case err != nil:
		k.note(key, fmt.Errorf("%.64q must be %s", text, wanted))
	case value < least:
		k.note(key, fmt.Errorf("%.64q must be positive", text))
	default:
		return value
	}
	return fallback
}

// choice returns one of choices, the first being the default.
func (k *keyReader) choice(key string, choices ...string) string {
	value := readKey(k, key, "a string", choices[0])
	if !slices.Contains(choices, value) {
		k.note(key, fmt.Errorf("%.64q must be one of %s", value, strings.Join(slices.Compact(slices.Sorted(slices.Values(choices))), ", ")))
		return choices[0]
	}
	return value
}

func (k *keyReader) allowOnly(known ...string) {
	for _, key := range slices.Sorted(maps.Keys(k.object)) {
		if !slices.Contains(known, key) {
			k.note(fmt.Sprintf("%.64s", key), errors.New("is not one of "+strings.Join(known, ", ")))
		}
	}
}
