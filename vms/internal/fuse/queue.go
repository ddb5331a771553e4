package fuse

import (
	"bytes"
	"errors"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/volume"
)

const (
	// sendAfter is how long changes are gathered into a batch. A caller that cannot wait calls flush.
	sendAfter = 5 * time.Millisecond
	// maxBatch keeps a batch, with one more op of any size, within one message to the node.
	maxBatch = 384 << 10
	// opCost is the credit that any op takes beside its paths, so that the credit bounds the queue's memory.
	opCost = 128
)

// A change is an op, with what the queue needs to know of it.
type change struct {
	volume.Op
	// growth is the credit that the op needs for the bytes that it adds.
	growth int64
	// rewritten is the further credit for the blocks that the volume must store again. It is not charged if the op is
	// merged with a write that has paid for those blocks.
	rewritten int64
	// checked says that only the volume can tell whether the op is allowed.
	checked bool
	// of is set if later updates of that node can be merged into this op. extends is set if this op is such an update.
	of      *node
	extends bool
}

// overhead returns an op's size in the queue and on the wire, without its data.
func overhead(op volume.Op) int64 {
	return int64(opCost + len(op.File.Path) + len(op.To) + len(op.Attr.Target) + len(op.Attr.Xattrs))
}

// A queue sends ops to a volume in order. It lets the server run ahead of the volume by the credit that the volume has
// granted.
type queue struct {
	volume volume.Volume
	// sending is held during each call to the volume.
	sending sync.Mutex

	mu      sync.Mutex
	waiting []volume.Op
	// spent is the credit that the waiting ops have taken, and left is what the volume last said it has room for.
	spent int64
	left  volume.Space
	// last is the node whose further updates can be merged into the last waiting op.
	last *node
	// kept has, by inode number, the index of each waiting op that keeps a file which nothing has used since.
	kept  map[uint64]int
	timer *time.Timer // set while a send is due
	// broken is set once the volume has rejected ops that programs were told had succeeded. No further op can be sent.
	broken error
}

func newQueue(v volume.Volume) *queue { return &queue{volume: v, kept: map[uint64]int{}} }

// add queues a change if there is credit for it, and otherwise has the volume check it. It copies the data.
func (q *queue) add(c change) error {
	if !c.checked && q.tryAdd(c) {
		return nil
	}
	q.sending.Lock()
	defer q.sending.Unlock()
	if err := q.sendWaiting(); err != nil {
		return err
	}
	if !c.checked && q.tryAdd(c) {
		return nil
	}
	return q.send([]volume.Op{c.Op}, true)
}

func (q *queue) tryAdd(c change) (added bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	cost := c.growth + overhead(c.Op)
	var into *volume.Op
	if c.extends && c.of == q.last && canMerge(q.waiting[len(q.waiting)-1], c.Op) {
		into = &q.waiting[len(q.waiting)-1]
	}
	if into == nil || len(into.Data) == 0 {
		cost += c.rewritten
	}
	if q.broken != nil || q.spent+cost > q.left.Credit {
		return false
	}
	q.spent += cost
	if into == nil {
		c.Data = bytes.Clone(c.Data)
		q.push(c.Op)
		q.last = c.of
		return true
	}
	if len(into.Data) == 0 {
		into.Offset = c.Offset
	}
	into.Attr = c.Attr
	into.Data = append(into.Data, c.Data...)
	return true
}

// canMerge reports whether an update can be merged with the op before it, which is of the same file.
func canMerge(before, update volume.Op) bool {
	if len(before.Data) == 0 || len(update.Data) == 0 {
		return true
	}
	return update.Offset == before.Offset+int64(len(before.Data)) && len(before.Data)+len(update.Data) <= volume.MaxData
}

// push appends an op and schedules a send. The caller holds q.mu.
func (q *queue) push(op volume.Op) {
	delete(q.kept, op.File.Inode)
	if op.Keep != 0 {
		q.kept[op.Keep] = len(q.waiting)
	}
	q.waiting = append(q.waiting, op)
	q.last = nil
	if q.timer == nil {
		q.timer = time.AfterFunc(sendAfter, func() { q.flush() }) // the next change reports a failure
	}
}

// forget drops a file that has no name. Usually the op that removed the name is still waiting, and then the volume need
// not keep the file at all.
func (q *queue) forget(inode uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if i, waiting := q.kept[inode]; waiting {
		q.waiting[i].Keep = 0
		delete(q.kept, inode)
	} else {
		q.push(volume.Op{Kind: volume.Forget, File: volume.File{Inode: inode}})
	}
}

// flush returns once the volume has every op that was added.
func (q *queue) flush() error {
	q.sending.Lock()
	defer q.sending.Unlock()
	return q.sendWaiting()
}

func (q *queue) flushAndDropCredit() error {
	q.sending.Lock()
	defer q.sending.Unlock()
	err := q.sendWaiting()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.left.Credit = 0
	return err
}

// sync flushes, and tells the volume of an fsync.
func (q *queue) sync() error {
	q.mu.Lock()
	q.push(volume.Op{Kind: volume.Sync})
	q.mu.Unlock()
	return q.flush()
}

// space asks the volume what it has room for.
func (q *queue) space() (volume.Space, error) {
	q.sending.Lock()
	defer q.sending.Unlock()
	err := q.sendWaiting()
	if err == nil {
		err = q.send(nil, true)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.left, err
}

// sendWaiting sends the waiting ops. The caller holds q.sending.
func (q *queue) sendWaiting() error {
	q.mu.Lock()
	ops := q.waiting
	spent := q.spent
	err := q.broken
	q.waiting = nil
	q.last = nil
	clear(q.kept)
	if q.timer != nil {
		q.timer.Stop()
		q.timer = nil
	}
	q.mu.Unlock()
	for len(ops) > 0 && err == nil {
		count := 0
		for size := int64(0); count < len(ops) && size < maxBatch; count++ {
			size += overhead(ops[count]) + int64(len(ops[count].Data))
		}
		err = q.send(ops[:count], false)
		ops = ops[count:]
	}
	// Until now the credit that the volume gave for one batch had to cover the others too.
	q.mu.Lock()
	defer q.mu.Unlock()
	q.spent -= spent
	return err
}

// send makes one call to the volume. The caller holds q.sending.
func (q *queue) send(ops []volume.Op, checked bool) error {
	left, err := q.volume.Apply(ops, checked)
	q.mu.Lock()
	defer q.mu.Unlock()
	if _, refused := errors.AsType[volume.Refusal](err); err == nil {
		q.left = left
	} else if !refused || !checked {
		// Not wrapped, so that nobody takes it for the refusal of one op.
		q.broken = errors.New("the volume has failed: " + err.Error())
		return q.broken
	}
	return err
}
