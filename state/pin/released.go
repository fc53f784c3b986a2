//nolint:revive // The names are documented with what they stand for.
package pin

import "cni-ledger/internal/node/kernel"

// These names are kept for importers.

type (
	Answer    = kernel.Answer
	Census    = kernel.Census
	FileID    = kernel.FileID
	ID        = kernel.ID
	Namespace = kernel.Namespace
	Ref       = kernel.Ref
	Sighting  = kernel.Ref
	View      = kernel.View
)

const Unknown, Yes, No = kernel.Unknown, kernel.Yes, kernel.No

var CurrentView, InUserNamespace = kernel.CurrentView, kernel.InUserNamespace

func BootID() string                                    { return kernel.BootID() }
func Holds(path string, id ID) bool                     { return kernel.Holds(path, id) }
func HostMountNamespace() uint64                        { return kernel.HostMountNamespace() }
func Identify(path string) ID                           { return kernel.Identify(path) }
func MountedElsewhere(id ID, pinPath string) Answer     { return kernel.MountedElsewhere(id, pinPath) }
func Named(pinPath string) (map[uint64][]string, error) { return kernel.Named(pinPath) }
func NewRef(path string, id ID) Ref                     { return kernel.NewRef(path, id) }
func NewStandIn() (*Namespace, error)                   { return kernel.NewStandIn() }
func Open(path string) (*Namespace, error)              { return kernel.Open(path) }
func SeesProcessesOf(pidNamespace uint64) bool          { return kernel.SeesProcessesOf(pidNamespace) }
func Sight(path string, id ID) Sighting                 { return kernel.NewRef(path, id) }

// Deprecated: All cannot say that it failed.
func All() (paths []string) {
	mounts, _ := kernel.Self.Mounts()
	for _, mount := range mounts {
		paths = append(paths, mount.Path)
	}
	return paths
}

// Deprecated: HeldElsewhere cannot say that it failed.
func HeldElsewhere() map[uint64]string {
	held, _, _ := new(Census).HeldElsewhere()
	ours, _ := kernel.Self.Mounts()
	for _, mount := range ours {
		delete(held, mount.Inode)
	}
	return held
}
