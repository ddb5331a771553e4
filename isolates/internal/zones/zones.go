// Package zones holds the rules of the world's time zones, in the form in which ICU reads them.
//
// V8 comes with the rules of its own year. These replace them, and are compiled from the IANA time zone database, which
// is in the public domain. "make zones" compiles them again from Debian's latest package of that database.
package zones

import _ "embed"

// Package is an ICU data package with one item, zoneinfo64.res.
//
//go:embed generated.dat
var Package []byte
