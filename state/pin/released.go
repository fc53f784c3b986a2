package pin

// Sighting is the earlier name of Ref.
type Sighting = Ref

// Sight is the earlier name of NewRef.
func Sight(path string, id ID) Sighting { return NewRef(path, id) }
