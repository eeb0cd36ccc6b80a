package placement

import (
	"slices"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/prediction"
)

// Pods are kin if they differ only in size. Once the scheduler has kept two sizes off a group's new
// nodes, and has put no kin on any of its nodes, size is not the cause, and the miss is that of all.

// shareAmongKin takes the misses with the latest first.
func (ds *doubts) shareAmongKin(misses []prediction.Miss) {
	refusals := map[prediction.Key][]prediction.Miss{}
	for _, m := range misses {
		if h := ds.bySubject[m.Subject]; h != nil && h.refusal.Count > 0 && h.purchases[m.Group].HoldsOff() {
			key := prediction.Key{Act: m.Act, Group: m.Group, Subject: cluster.Unsized(m.Subject)}
			refusals[key] = append(refusals[key], m)
		}
	}
	for key, sizes := range refusals {
		if g := ds.GroupByID[key.Group]; g != nil && len(sizes) > 1 && !ds.holdsKin(g, key.Subject) {
			shared := sizes[0]
			shared.Until = shared.At.Add(prediction.HoldOff(rounds(sizes)))
			ds.share(key.Subject, shared)
		}
	}
}

// rounds counts the misses that could have been foreseen from the one before, and the first.
func rounds(misses []prediction.Miss) int {
	return len(slices.CompactFunc(slices.Clone(misses), func(a, b prediction.Miss) bool { return a.At.Sub(b.At).Abs() < schedulerPatience }))
}

func (ds *doubts) holdsKin(g *fleet.Group, kin string) bool {
	isKin := func(pod *cluster.Pod) bool { return !pod.Resident() && cluster.Unsized(ds.subject(pod)) == kin }
	return slices.ContainsFunc(g.Members, func(n *fleet.Node) bool { return slices.ContainsFunc(n.Pods, isKin) })
}

// share gives a miss to the sizes that have a history, and to one more that stands for all others.
func (ds *doubts) share(kin string, m prediction.Miss) {
	ds.historyOf(kin)
	for subject, h := range ds.bySubject {
		if cluster.Unsized(subject) == kin && h.purchases[m.Group].Until.Before(m.Until) {
			h.purchases[m.Group] = m
		}
	}
}
