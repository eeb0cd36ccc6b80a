package cluster

// podIndex finds pods by name. A map for each namespace takes little over half the memory of one for all.
type podIndex struct {
	byNamespace map[string]map[string]*Pod
	count       int
}

func (x *podIndex) get(name Name) *Pod { return x.byNamespace[name.Namespace][name.Name] }

// add takes a pod that is not in the index.
func (x *podIndex) add(pod *Pod) {
	if x.byNamespace[pod.Namespace] == nil {
		x.byNamespace[pod.Namespace] = map[string]*Pod{}
	}
	x.byNamespace[pod.Namespace][pod.Name] = pod
	x.count++
}

// remove takes a name that is in the index.
func (x *podIndex) remove(name Name) {
	delete(x.byNamespace[name.Namespace], name.Name)
	if len(x.byNamespace[name.Namespace]) == 0 {
		delete(x.byNamespace, name.Namespace)
	}
	x.count--
}

func (x *podIndex) all(yield func(*Pod) bool) {
	for _, pods := range x.byNamespace {
		for _, pod := range pods {
			if !yield(pod) {
				return
			}
		}
	}
}
