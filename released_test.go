package main

import (
	"context"
	"encoding/json"
	"io"
	"time"

	types100 "github.com/containernetworking/cni/pkg/types/100"

	"cni-ledger/cli"
	"cni-ledger/cli/conflist"
	"cni-ledger/lock"
	"cni-ledger/plugin"
	"cni-ledger/plugin/delegate"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// Each line stops compiling if a released name goes, or changes its type.
var (
	_ func(context.Context, string) (*lock.Lock, error) = lock.Acquire
	_ func(string) bool                                 = lock.Held
	_                                                   = lock.Lock{}
	_ func(*lock.Lock) bool                             = (*lock.Lock).Valid
	_ func(*lock.Lock)                                  = (*lock.Lock).Release
	_ func(context.Context, func() error) error         = lock.Retry
	_ func(string) (*lock.Lock, error)                  = lock.Try
	_                                                   = []any{
		lock.ErrBusy,
	}

	_ = delegate.Call{
		Binary: zero[string](), Env: zero[[]string](), Stdin: zero[[][]byte](),
		Stderr: zero[io.Writer](), Timeout: zero[time.Duration](), Token: zero[string](),
		Started: zero[func(delegate.Trace)](),
	}
	_ func(delegate.Call, context.Context) ([]byte, error)  = delegate.Call.Run
	_ func([]byte, string, string) (json.RawMessage, error) = delegate.ConvertResult
	_ func(json.RawMessage) (*types100.Result, error)       = delegate.DecodeResult
	_ func(string, string) (string, error)                  = delegate.Find
	_                                                       = delegate.Grace{Idle: zero[time.Duration](), Total: zero[time.Duration]()}
	_ func(string) string                                   = delegate.NewToken
	_ func() []string                                       = delegate.Owners
	_                                                       = delegate.Trace{
		Token: zero[string](), PID: zero[int](), Session: zero[int](),
		Start: zero[uint64](),
	}
	_ func(delegate.Trace, delegate.Grace) error = delegate.Trace.End
	_                                            = []any{
		delegate.ErrNotStarted, delegate.ErrStillRunning, delegate.MarkVariable, delegate.MaxOutput,
	}

	_                                             = pin.Answer(zero[int]())
	_ func() []string                             = pin.All
	_ func(*pin.Census) (map[uint64]string, bool) = (*pin.Census).Inhabited
	_ func() map[uint64]string                    = pin.HeldElsewhere
	_ func(string) pin.Answer                     = pin.Hidden
	_ func() uint64                               = pin.HostMountNamespace
	_ func(string) (map[uint64][]string, error)   = pin.Named
	_ func(*pin.Namespace, func() error) error    = (*pin.Namespace).Do
	_ func(string, pin.ID) pin.Ref                = pin.NewRef
	_ func(pin.Ref) bool                          = pin.Ref.IsMount
	_ func(uint64) bool                           = pin.SeesProcessesOf
	_ func() bool                                 = pin.InUserNamespace
	_ func() string                               = pin.BootID
	_                                             = pin.Census{}
	_ func(*pin.Census)                           = (*pin.Census).Expire
	_ func(*pin.Census, pin.ID) pin.Answer        = (*pin.Census).Occupied
	_ func(*pin.Namespace, string) error          = pin.Create
	_                                             = pin.FileID{Device: zero[uint64](), Inode: zero[uint64]()}
	_ func(string, pin.ID) bool                   = pin.Holds
	_                                             = pin.ID{Inode: zero[uint64](), Cookie: zero[uint64]()}
	_ func(pin.ID, pin.ID) bool                   = pin.ID.Proves
	_ func(string) pin.ID                         = pin.Identify
	_ func(pin.ID, string) pin.Answer             = pin.MountedElsewhere
	_                                             = pin.Namespace{ID: zero[pin.ID]()}
	_ func(*pin.Namespace) string                 = (*pin.Namespace).Path
	_ func(*pin.Namespace) bool                   = (*pin.Namespace).IsOwn
	_ func(*pin.Namespace, string) (int, error)   = (*pin.Namespace).LinkIndex
	_ func(*pin.Namespace) ([]string, error)      = (*pin.Namespace).Links
	_ func(*pin.Namespace)                        = (*pin.Namespace).Close
	_ func() (*pin.Namespace, error)              = pin.NewStandIn
	_ func(string) (*pin.Namespace, error)        = pin.Open
	_ func(string) error                          = pin.Remove
	_ func(string, pin.ID) pin.Sighting           = pin.Sight
	_                                             = pin.Sighting{
		Path: zero[string](), ID: zero[pin.ID](), View: zero[pin.View](),
		Dir: zero[pin.FileID](),
	}
	_ func(pin.Sighting, string, bool) pin.Answer = pin.Sighting.StillNamed
	_                                             = pin.View{PID: zero[uint64](), Mount: zero[uint64](), Net: zero[uint64]()}
	_                                             = []any{
		pin.CurrentView, pin.No, pin.Unknown, pin.Yes,
	}

	_ = state.Call{
		Token: zero[string](), PID: zero[int](), Session: zero[int](),
		Start: zero[uint64](),
	}
	_ = state.Chain{
		CNIVersion: zero[string](), RuntimeConfig: zero[state.Object](), Inherited: zero[state.Object](),
		Delegates: zero[[]state.Delegate](),
	}
	_ func(string) error = state.CheckDir
	_                    = state.Counters{Rollbacks: zero[uint64](), Reaped: zero[uint64](), FailedDELs: zero[uint64]()}
	_                    = state.Delegate{
		Type: zero[string](), Timeout: zero[time.Duration](), CNIVersion: zero[string](),
		RuntimePath: zero[bool](), Config: zero[state.Object](),
	}
	_ func(error) string = state.ErrorText
	_                    = state.Event{
		Time: zero[time.Time](), Op: zero[string](), Key: zero[state.Key](),
		Delegate: zero[string](), DurationMS: zero[float64](), Error: zero[string](),
		Note: zero[string](),
	}
	_ func(state.Event, error) state.Event     = state.Event.Finish
	_                                          = state.File{}
	_ func(*state.File, *state.Progress) error = (*state.File).Save
	_ func(*state.File) error                  = (*state.File).Remove
	_ func(*state.File)                        = (*state.File).Close
	_                                          = state.Intent{
		Key: zero[state.Key](), Created: zero[time.Time](), BootID: zero[string](),
		Options: zero[state.Options](), Netns: zero[pin.Sighting](), Pin: zero[string](),
		Within: zero[[]state.Name](), Devices: zero[[]string](), CNIArgs: zero[string](),
		CNIPath: zero[string](), Path: zero[string](), Chain: zero[state.Chain](),
	}
	_ func(*state.Intent) bool                           = (*state.Intent).Pinned
	_ func(*state.Intent) (string, string)               = (*state.Intent).Pod
	_                                                    = state.Key{Network: zero[string](), ContainerID: zero[string](), IfName: zero[string]()}
	_ func(state.Key) string                             = state.Key.String
	_ func(state.Key) state.Name                         = state.Key.Name
	_                                                    = state.Name(zero[string]())
	_ func(state.Name, state.Name) bool                  = state.Name.SameInterface
	_ func(state.Name, string) bool                      = state.Name.InNetwork
	_ func(state.State, state.Stage, int) state.Progress = state.NewProgress
	_                                                    = state.Object(zero[map[string]json.RawMessage]())
	_                                                    = state.Options{
		MaxHold: zero[time.Duration](), OrphanGrace: zero[time.Duration](), StopOnDelError: zero[bool](),
		Reaper: zero[bool](),
	}
	_ func(string) string = state.Printable
	_ func([]byte) []byte = state.PrintableJSON
	_                     = state.Progress{
		State: zero[state.State](), Steps: zero[[]state.Step](), Call: zero[*state.Call](),
		Link: zero[int](), LinkChecked: zero[bool](), Alias: zero[string](),
		AbandonedSince: zero[time.Time](), RemovingSince: zero[time.Time](), Cause: zero[string](),
		Attempts: zero[int](), NextRetry: zero[time.Time](), LastError: zero[string](),
		Result: zero[json.RawMessage](),
	}
	_ func(*state.Progress) []int   = (*state.Progress).Owed
	_                               = state.Record{Intent: zero[state.Intent](), Progress: zero[state.Progress](), Damage: zero[string]()}
	_ func(*state.Record) time.Time = (*state.Record).HoldEnds
	_                               = state.Stage(zero[string]())
	_                               = state.State(zero[string]())
	_                               = state.Step{
		Stage: zero[state.Stage](), AddFailed: zero[bool](), AddTook: zero[time.Duration](),
		DelTook: zero[time.Duration](), DelFailures: zero[int](), Error: zero[string](),
	}
	_ func(state.Step) bool                                                        = state.Step.Owed
	_                                                                              = state.Store{DataDir: zero[string](), RunDir: zero[string]()}
	_ func(state.Store, state.Counters)                                            = state.Store.Count
	_ func(state.Store) (state.Counters, error)                                    = state.Store.Counters
	_ func(state.Store) string                                                     = state.Store.LogPath
	_ func(state.Store, state.Event)                                               = state.Store.Log
	_ func(state.Store, *state.Record, bool) (*state.File, error)                  = state.Store.Create
	_ func(state.Store, state.Name)                                                = state.Store.RemoveDraft
	_ func(state.Store, state.Name) (*state.File, *state.Record, error)            = state.Store.Open
	_ func(state.Store, state.Name) bool                                           = state.Store.Busy
	_ func(state.Store, state.Name) (*state.Record, error)                         = state.Store.Read
	_ func(state.Store, state.Name, func(file []byte) bool) (*state.Record, error) = state.Store.ReadIf
	_ func(state.Store) ([]*state.Record, []error, error)                          = state.Store.ReadAll
	_ func(state.Store, state.Name) error                                          = state.Store.SetAside
	_ func(state.Store) ([]string, error)                                          = state.Store.SetAsidePaths
	_ func(state.Store, state.Name) string                                         = state.Store.RecordPath
	_ func(state.Store, state.Name) string                                         = state.Store.PinPath
	_ func(state.Store, string) string                                             = state.Store.LockPath
	_ func(state.Store, pin.View, string) string                                   = state.Store.ReaperLockPath
	_ func(state.Store) bool                                                       = state.Store.ReaperRuns
	_ func(state.Store) bool                                                       = state.Store.Exists
	_ func(state.Store, state.Name) bool                                           = state.Store.HasPin
	_ func(state.Store) error                                                      = state.Store.PrepareRunDir
	_ func(state.Store) error                                                      = state.Store.PrepareDataDir
	_ func(state.Store) ([]state.Name, error)                                      = state.Store.Names
	_ func(state.Store) ([]state.Name, error)                                      = state.Store.Pins
	_ func(state.Store) ([]state.Name, error)                                      = state.Store.Drafts
	_ func(state.Store)                                                            = state.Store.RemoveIdleLocks
	_ func(state.Store, state.Name) state.Tombstone                                = state.Store.Tombstone
	_ func(state.Store, state.Name, state.Tombstone) error                         = state.Store.Bury
	_ func(state.Store, state.Name, state.Tombstone)                               = state.Store.Unbury
	_ func(state.Store, string)                                                    = state.Store.UnburyNetwork
	_                                                                              = state.Tombstone(zero[string]())
	_                                                                              = []any{
		state.Added, state.Adding, state.Attached, state.DefaultDataDir, state.DefaultRunDir, state.Deleted,
		state.ErrDamaged, state.ErrNewer, state.ErrUnsafe, state.Finished, state.Format, state.NoTombstone,
		state.Occupied, state.Pending, state.Removing, state.Started, state.States, state.Stuck,
	}

	_ = plugin.Action(zero[string]())
	_ = plugin.Config{
		Network: zero[string](), Store: zero[state.Store](), Options: zero[state.Options](),
		Chain: zero[state.Chain](), Capabilities: zero[map[string]bool](),
	}
	_ func(*plugin.Config) error                                                     = (*plugin.Config).Err
	_ func(*plugin.Config) error                                                     = (*plugin.Config).UndeclaredCapability
	_ func(*plugin.Config, string) error                                             = (*plugin.Config).MissingDelegate
	_ func(*plugin.Config, string) error                                             = (*plugin.Config).MissingIPAM
	_ func(*state.Record, int) state.Object                                          = plugin.DelegateConfig
	_                                                                                = plugin.Fate(zero[string]())
	_                                                                                = plugin.Ledger{}
	_ func(plugin.Outcome) string                                                    = plugin.Outcome.Network
	_ func(plugin.Outcome) string                                                    = plugin.Outcome.Namespace
	_ func(plugin.Outcome) bool                                                      = plugin.Outcome.NeedsLock
	_ func(*plugin.Ledger, *state.Record, *pin.Census) plugin.Verdict                = (*plugin.Ledger).Judge
	_ func(*plugin.Ledger, time.Duration) error                                      = (*plugin.Ledger).RunReaper
	_ func(*plugin.Ledger, context.Context, state.Key, plugin.ReleaseOptions) error  = (*plugin.Ledger).Release
	_ func(*plugin.Ledger, context.Context, string) (int, error)                     = (*plugin.Ledger).Disown
	_ func(*plugin.Ledger, context.Context, plugin.Policy) ([]plugin.Outcome, error) = (*plugin.Ledger).Sweep
	_ func() int                                                                     = plugin.Main
	_ func(state.Store, io.Writer) *plugin.Ledger                                    = plugin.NewLedger
	_                                                                                = plugin.Outcome{
		Name: zero[state.Name](), Record: zero[*state.Record](), Verdict: zero[plugin.Verdict](),
		Action: zero[plugin.Action](), Until: zero[time.Time](), Err: zero[error](),
	}
	_ func([]byte) *plugin.Config = plugin.ParseConfig
	_                             = plugin.Policy{DryRun: zero[bool](), Grace: zero[*time.Duration]()}
	_                             = plugin.ReleaseOptions{Live: zero[bool](), Force: zero[bool]()}
	_                             = plugin.Verdict{Fate: zero[plugin.Fate](), Reason: zero[string]()}
	_                             = []any{
		plugin.Abandoned, plugin.Alive, plugin.Dead, plugin.DefaultOrphanGrace, plugin.ErrAlive, plugin.InFlight,
		plugin.Keep, plugin.MaxConfig, plugin.MaxDelegates, plugin.SetAside, plugin.SpecVersions, plugin.TearDown,
		plugin.Type, plugin.Unpin, plugin.Wait,
	}

	_                                     = conflist.Edit{Text: zero[[]byte](), Networks: zero[[]conflist.Network](), BecameList: zero[bool]()}
	_ func([]byte) (conflist.Edit, error) = conflist.Inspect
	_                                     = conflist.Network{
		Name: zero[string](), Entry: zero[*plugin.Config](), Outside: zero[[]string](),
		OnlyInlined: zero[bool](),
	}
	_ func([]byte) (conflist.Edit, error)              = conflist.Unwrap
	_ func([]byte, state.Store) (conflist.Edit, error) = conflist.Wrap

	_ func([]string, io.Writer, io.Writer) int = cli.Main
)

func zero[T any]() (value T) { return value }
