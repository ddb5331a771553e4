// Package codec encodes the messages between nodes, and the entries of the Raft log. The encoding is CBOR, and a
// field's name is the name in its JSON tag.
//
// Unmarshal skips unknown fields, so a message can gain a field without a new protocol version. UnmarshalStrict refuses
// unknown fields.
package codec

import (
	"math"

	"github.com/fxamacker/cbor/v2"
)

// The options are constants, so the modes cannot fail to build.
var (
	encoding, _ = cbor.EncOptions{Time: cbor.TimeRFC3339NanoUTC}.EncMode()
	// Text that is not valid UTF-8 is decoded unchanged, so that the code that uses the text can explain the problem.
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
	// The strict functions decode the replicated state. A voter that skipped a field would differ from the other
	// voters.
	UnmarshalStrict  = strict.Unmarshal
	NewStrictDecoder = strict.NewDecoder
)
