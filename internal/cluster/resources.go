package cluster

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Resources is an integer vector. CPU is in millicores, the rest in bytes or units.
type Resources struct {
	CPU, Memory, Storage, Pods int64
	// Extra holds extended resources and huge pages, sorted by name. It is never changed in place.
	Extra []Amount
}

// Amount is a quantity of one resource.
type Amount struct {
	Name  corev1.ResourceName
	Value int64
}

// largest is far above any machine, yet leaves room to add up absurd requests without overflow.
const largest = 1 << 55

// GPUResources are the resource names that count as GPUs, in look-up order.
var GPUResources = []corev1.ResourceName{"nvidia.com/gpu", "habana.ai/gaudi", "gpu.intel.com/xe", "amd.com/gpu", "microsoft.com/directx"}

// NewResources converts a resource list, rounding up as the scheduler does.
func NewResources(list corev1.ResourceList) Resources {
	var r Resources
	for name, q := range list {
		switch name {
		case corev1.ResourceCPU:
			r.CPU = scaled(q, resource.Milli)
		case corev1.ResourceMemory:
			r.Memory = scaled(q, 0)
		case corev1.ResourceEphemeralStorage:
			r.Storage = scaled(q, 0)
		case corev1.ResourcePods:
			r.Pods = scaled(q, 0)
		default:
			if v := scaled(q, 0); v != 0 {
				r.Extra = append(r.Extra, Amount{name, v})
			}
		}
	}
	slices.SortFunc(r.Extra, func(a, b Amount) int { return cmp.Compare(a.Name, b.Name) })
	return r
}

func scaled(q resource.Quantity, scale resource.Scale) int64 {
	if q.AsApproximateFloat64()*math.Pow10(-int(scale)) >= largest {
		return largest
	}
	return max(0, q.ScaledValue(scale))
}

// Get returns the amount of one resource.
func (r *Resources) Get(name corev1.ResourceName) int64 {
	switch name {
	case corev1.ResourceCPU:
		return r.CPU
	case corev1.ResourceMemory:
		return r.Memory
	case corev1.ResourceEphemeralStorage:
		return r.Storage
	case corev1.ResourcePods:
		return r.Pods
	}
	for _, a := range r.Extra {
		if a.Name == name {
			return a.Value
		}
	}
	return 0
}

// Add adds n times o, where n may be negative.
func (r *Resources) Add(o *Resources, n int64) {
	r.CPU += n * o.CPU
	r.Memory += n * o.Memory
	r.Storage += n * o.Storage
	r.Pods += n * o.Pods
	if len(o.Extra) == 0 {
		return
	}
	r.Extra = slices.Clone(r.Extra)
	for _, a := range o.Extra {
		i, found := slices.BinarySearchFunc(r.Extra, a.Name, func(e Amount, name corev1.ResourceName) int { return cmp.Compare(e.Name, name) })
		if !found {
			r.Extra = slices.Insert(r.Extra, i, Amount{Name: a.Name})
		}
		r.Extra[i].Value += n * a.Value
	}
}

// Amounts lists the resources that are not zero.
func (r *Resources) Amounts() []Amount {
	all := append([]Amount{{corev1.ResourceCPU, r.CPU}, {corev1.ResourceMemory, r.Memory},
		{corev1.ResourceEphemeralStorage, r.Storage}, {corev1.ResourcePods, r.Pods}}, r.Extra...)
	return slices.DeleteFunc(all, func(a Amount) bool { return a.Value == 0 })
}

// List converts back to the API's form.
func (r *Resources) List() corev1.ResourceList {
	list := corev1.ResourceList{}
	for _, a := range r.Amounts() {
		if a.Name == corev1.ResourceCPU {
			list[a.Name] = *resource.NewMilliQuantity(a.Value, resource.DecimalSI)
		} else {
			list[a.Name] = *resource.NewQuantity(a.Value, resource.BinarySI)
		}
	}
	return list
}

// GPU returns the first GPU resource present, or the zero Amount.
func (r *Resources) GPU() Amount {
	if len(r.Extra) > 0 {
		for _, name := range GPUResources {
			if v := r.Get(name); v > 0 {
				return Amount{name, v}
			}
		}
	}
	return Amount{}
}

// Number prints the value alone, in the unit that people use for the resource.
func (a Amount) Number() string {
	switch {
	case a.Name == corev1.ResourceCPU:
		return strconv.FormatFloat(float64(a.Value)/1000, 'f', -1, 64)
	case a.Name == corev1.ResourceMemory, a.Name == corev1.ResourceEphemeralStorage, strings.HasPrefix(string(a.Name), corev1.ResourceHugePagesPrefix):
		unit, size := "Mi", float64(1<<20)
		if a.Value >= 1<<30 {
			unit, size = "Gi", 1<<30
		}
		return strconv.FormatFloat(math.Round(float64(a.Value)/size*100)/100, 'f', -1, 64) + unit
	}
	return strconv.FormatInt(a.Value, 10)
}

// String prints such as "1.5 CPU" or "4Gi memory".
func (a Amount) String() string {
	if a.Name == corev1.ResourceCPU {
		return a.Number() + " CPU"
	}
	return a.Number() + " " + string(a.Name)
}
