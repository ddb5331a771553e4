package channel

import (
	"errors"
	"fmt"

	"github.com/sandbar-edge/sandbar/internal/volume"
)

// A guest with a kernel has a second connection, to the process that serves its files. These are its methods.
const (
	// ServeVolume lasts as long as the session. The guest sends one VolumeCall at a time, and the node answers each.
	ServeVolume Method[Nothing, VolumeCall] = "volume"
	// FlushVolume answers once the node has every change so far.
	FlushVolume Method[Nothing, Nothing] = "flush"
	// HoldVolume flushes too. The guest then makes no call until the next session, so this one can be parked.
	HoldVolume Method[Nothing, Nothing] = "hold"
)

// A VolumeCall has the arguments of one method of volume.Volume.
type VolumeCall struct {
	Method VolumeMethod `cbor:"1,keyasint,omitempty"`
	File   volume.File  `cbor:"2,keyasint"`
	After  string       `cbor:"3,keyasint,omitempty"`
	Offset int64        `cbor:"4,keyasint,omitempty"`
	Size   int          `cbor:"5,keyasint,omitempty"`
	Ops    []volume.Op  `cbor:"6,keyasint,omitempty"`
}

// A VolumeMethod is one of the constants below.
type VolumeMethod byte

const (
	listVolume VolumeMethod = iota + 1
	readVolume
	applyUnchecked
	applyChecked
)

// A VolumeAnswer has the results of a VolumeCall. Of any error but a Refusal, the guest learns only Failed.
type VolumeAnswer struct {
	Entries []volume.Entry `cbor:"1,keyasint,omitempty"`
	More    bool           `cbor:"2,keyasint,omitempty"`
	Data    []byte         `cbor:"3,keyasint,omitempty"`
	Space   *volume.Space  `cbor:"4,keyasint,omitempty"`
	Refusal volume.Refusal `cbor:"5,keyasint,omitempty"`
	Failed  bool           `cbor:"6,keyasint,omitempty"`
}

// AnswerVolume is the node's end of ServeVolume. It returns when the stream ends.
func AnswerVolume(stream *Stream, v volume.Volume) {
	for {
		var call VolumeCall
		if stream.Receive(&call) != nil {
			return
		}
		var answer VolumeAnswer
		var err error
		switch call.Method {
		case listVolume:
			answer.Entries, answer.More, err = v.List(call.File.Path, call.After)
		case readVolume:
			answer.Data, err = v.Read(call.File, call.Offset, call.Size)
		default:
			answer.Space = new(volume.Space)
			*answer.Space, err = v.Apply(call.Ops, call.Method == applyChecked)
		}
		answer.Refusal, _ = errors.AsType[volume.Refusal](err)
		answer.Failed = err != nil
		if stream.Send(answer) != nil {
			return
		}
	}
}

// A RemoteVolume is the guest's end of ServeVolume. The function sends a call and waits for the answer.
type RemoteVolume func(VolumeCall) (VolumeAnswer, error)

func (exchange RemoteVolume) call(call VolumeCall) (VolumeAnswer, error) {
	answer, err := exchange(call)
	if answer.Refusal != 0 {
		err = answer.Refusal
	} else if answer.Failed {
		err = fmt.Errorf("the node could not carry out a call of kind %d", call.Method)
	}
	return answer, err
}

func (exchange RemoteVolume) List(dir, after string) ([]volume.Entry, bool, error) {
	answer, err := exchange.call(VolumeCall{Method: listVolume, File: volume.File{Path: dir}, After: after})
	return answer.Entries, answer.More, err
}

func (exchange RemoteVolume) Read(file volume.File, offset int64, size int) ([]byte, error) {
	answer, err := exchange.call(VolumeCall{Method: readVolume, File: file, Offset: offset, Size: size})
	return answer.Data, err
}

func (exchange RemoteVolume) Apply(ops []volume.Op, checked bool) (volume.Space, error) {
	call := VolumeCall{Method: applyUnchecked, Ops: ops}
	if checked {
		call.Method = applyChecked
	}
	answer, err := exchange.call(call)
	if err != nil {
		return volume.Space{}, err
	}
	return *answer.Space, nil
}
