package cluster

import (
	"hash/maphash"
	"slices"
)

// podIndex finds the slot that a bound pod is in. It holds no pointer for each pod, since following
// those would be most of the garbage collector's work.
type podIndex struct {
	seed maphash.Seed
	// byHash has the numbers of slots. A name whose hash is taken goes in byName.
	byHash   map[uint32]uint32
	byName   map[Name]uint32
	byNumber map[uint32]*slot
}

func newPodIndex() podIndex {
	return podIndex{seed: maphash.MakeSeed(), byHash: map[uint32]uint32{}, byName: map[Name]uint32{}, byNumber: map[uint32]*slot{}}
}

func (x *podIndex) hash(name Name) uint32 { return uint32(maphash.Comparable(x.seed, name)) }

func (x *podIndex) count() int { return len(x.byHash) + len(x.byName) }

// get returns nil for a name that is not in the index.
func (x *podIndex) get(name Name) *Pod {
	number, known := x.byName[name]
	if !known {
		number = x.byHash[x.hash(name)]
	}
	if at := x.byNumber[number]; at != nil {
		if i, found := at.search(name); found {
			return at.pods[i]
		}
	}
	return nil
}

// add takes a pod that is not in the index.
func (x *podIndex) add(pod *Pod, at *slot) {
	name := pod.Key()
	if hash := x.hash(name); x.byHash[hash] == 0 {
		x.byHash[hash] = at.number
	} else {
		x.byName[name] = at.number
	}
	x.byNumber[at.number] = at
	i, _ := at.search(name)
	at.pods = slices.Insert(at.edit(), i, pod)
}

// remove takes a name that is in the index.
func (x *podIndex) remove(name Name, at *slot) {
	if _, known := x.byName[name]; known {
		delete(x.byName, name)
	} else {
		delete(x.byHash, x.hash(name))
	}
	i, _ := at.search(name)
	at.pods = slices.Delete(at.edit(), i, i+1)
	if len(at.pods) == 0 {
		delete(x.byNumber, at.number)
	}
}
