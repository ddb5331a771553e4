// Package codec is the encoding of messages between nodes, and of the Raft log:
// CBOR, with the names of the fields' JSON tags. Unknown fields are skipped, so a
// message can gain one without a new protocol version. The strict functions refuse them instead.
package codec

import (
	"math"

	"github.com/fxamacker/cbor/v2"
)

// The options are constants, so the modes cannot fail to build.
var (
	encoding, _ = cbor.EncOptions{Time: cbor.TimeRFC3339NanoUTC}.EncMode()
	// Text is passed on as it is: whoever uses it says what is wrong with it.
	decoding = decodingWith(cbor.ExtraDecErrorNone)
	strict   = decodingWith(cbor.ExtraDecErrorUnknownField)
)

func decodingWith(refused cbor.ExtraDecErrorCond) cbor.DecMode {
	mode, _ := cbor.DecOptions{
		UTF8: cbor.UTF8DecodeInvalid, MaxArrayElements: math.MaxInt32, MaxMapPairs: math.MaxInt32,
		ExtraReturnErrors: refused,
	}.DecMode()
	return mode
}

// Raw is a value that stays encoded.
type Raw = cbor.RawMessage

var (
	Marshal    = encoding.Marshal
	NewEncoder = encoding.NewEncoder
	Unmarshal  = decoding.Unmarshal
	NewDecoder = decoding.NewDecoder
	// These are for the replicated state, since a voter that skipped a field would differ from the others.
	UnmarshalStrict  = strict.Unmarshal
	NewStrictDecoder = strict.NewDecoder
)
