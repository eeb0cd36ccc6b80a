package pack

import (
	"cmp"
	"slices"
)

// packing is a solution in the making.
type packing struct {
	bins   []Bin
	left   []int
	limits []float64
}

func (s *solver) start() *packing {
	p := &packing{limits: slices.Clone(s.Limits), left: make([]int, len(s.Items))}
	for i, item := range s.Items {
		p.left[i] = item.Count
	}
	return p
}

func (p *packing) clone() *packing {
	return &packing{slices.Clone(p.bins), slices.Clone(p.left), slices.Clone(p.limits)}
}

// usable reports whether the limits allow a bin, and some of its load is still wanted.
func (s *solver) usable(p *packing, b Bin) bool {
	return len(clip(b.Load, p.left)) > 0 && affordable(&s.Kinds[b.Kind], p.limits) > 0
}

// add opens a usable bin with as much of the load as is still wanted.
func (s *solver) add(p *packing, b Bin) {
	b.Load = clip(b.Load, p.left)
	for _, part := range b.Load {
		p.left[part.Item] -= part.Count
	}
	s.draw(p, b.Kind, 1)
	p.bins = append(p.bins, b)
}

func (s *solver) draw(p *packing, kind int, bins float64) {
	for _, u := range s.Kinds[kind].Uses {
		p.limits[u.Limit] -= bins * u.Amount
	}
}

func clip(load []Portion, left []int) []Portion {
	if !slices.ContainsFunc(load, func(part Portion) bool { return part.Count > left[part.Item] }) {
		return load
	}
	var clipped []Portion
	for _, part := range load {
		if n := min(part.Count, left[part.Item]); n > 0 {
			clipped = append(clipped, Portion{part.Item, n})
		}
	}
	return clipped
}

// penalty is the cost of leaving out one pod: far more than any bin.
func (s *solver) penalty(item int) float64 {
	return 50 * float64(int(1)<<(3*min(s.Items[item].Rank, 4)))
}

func (s *solver) objective(p *packing) (total float64) {
	for _, b := range p.bins {
		total += s.price[b.Kind]
	}
	for i, n := range p.left {
		total += float64(n) * s.penalty(i)
	}
	return total
}

// better returns the incumbent, which may be nil, unless the other costs less.
func (s *solver) better(incumbent, other *packing) *packing {
	if incumbent == nil || s.objective(other) < s.objective(incumbent)-1e-9 {
		return other
	}
	return incumbent
}

func (s *solver) solution(p *packing) Solution {
	// Fuller bins first: the machines that register first are given these loads.
	slices.SortStableFunc(p.bins, func(a, b Bin) int { return cmp.Or(a.Kind-b.Kind, pods(b.Load)-pods(a.Load)) })
	out := Solution{Bins: p.bins, Left: p.left}
	for _, b := range p.bins {
		out.Cost += s.Kinds[b.Kind].Price
	}
	return out
}

func pods(load []Portion) (n int) {
	for _, part := range load {
		n += part.Count
	}
	return n
}

// cheapestKind returns the cheapest kind that holds the load within the limits, or -1.
func (s *solver) cheapestKind(load []Portion, limits []float64) int {
	total := s.total
	clear(total)
	for _, part := range load {
		item := &s.Items[part.Item]
		addSize(total, item.Size, part.Count)
		if len(item.Clashes) > 0 && slices.ContainsFunc(load, func(o Portion) bool { return slices.Contains(item.Clashes, o.Item) }) {
			return -1
		}
	}
	s.effort -= Effort(3 * (len(s.kinds) + len(load)))
	best := -1
	for _, k := range s.kinds {
		if (best < 0 || s.price[k] < s.price[best]) && Fitting(total, s.Kinds[k].Room, 1) == 1 &&
			!slices.ContainsFunc(load, func(part Portion) bool { return part.Count > s.most[k][part.Item] }) &&
			affordable(&s.Kinds[k], limits) > 0 {
			best = k
		}
	}
	return best
}

// downsize moves each load to the cheapest kind that holds it.
func (s *solver) downsize(p *packing) {
	for i := range p.bins {
		b := &p.bins[i]
		s.draw(p, b.Kind, -1)
		if k := s.cheapestKind(b.Load, p.limits); k >= 0 && s.price[k] < s.price[b.Kind] {
			b.Kind = k
		}
		s.draw(p, b.Kind, 1)
	}
}
