package state

// A HostDevice is a device as it was on the host. A field that it lacks is zero.
type HostDevice struct {
	// Bus is its PCI or other bus address.
	Bus   string `json:"bus,omitempty"`
	Index int    `json:"index,omitempty"`
	Name  string `json:"name,omitempty"`
	MAC   string `json:"mac,omitempty"`
	MTU   int    `json:"mtu,omitempty"`
	// Kind and Parent help to recognise a virtual link, whose index a move may change.
	Kind   string `json:"kind,omitempty"`
	Parent int    `json:"parent,omitempty"`
	VF     *VF    `json:"vf,omitempty"`
}

// A VF is what an SR-IOV physical function has configured for one of its virtual ones.
type VF struct {
	// PF is the index of the physical function's link.
	PF         int    `json:"pf"`
	Number     int    `json:"number"`
	MAC        string `json:"mac"`
	VLAN       int    `json:"vlan"`
	QoS        int    `json:"qos"`
	SpoofCheck bool   `json:"spoofCheck"`
	Trust      bool   `json:"trust"`
	LinkState  uint32 `json:"linkState"`
	MinTxRate  uint32 `json:"minTxRate"`
	MaxTxRate  uint32 `json:"maxTxRate"`
}
