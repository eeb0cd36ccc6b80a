package cluster

import "slices"

// slot gathers a node and its pods, either of which may be seen first.
type slot struct {
	name string
	// number is never zero.
	number uint32
	// node is nil until it is seen. It has the slot's pods only while current is set.
	node *Node
	// pods are in order of name. Once shared with a node, they are copied before a change.
	pods            []*Pod
	current, shared bool
}

func (at *slot) search(name Name) (i int, found bool) {
	return slices.BinarySearchFunc(at.pods, name, func(pod *Pod, name Name) int { return CompareNames(pod.Key(), name) })
}

// edit returns the pods in a slice that may be changed.
func (at *slot) edit() []*Pod {
	if at.shared {
		at.pods = slices.Clone(at.pods)
	}
	at.current, at.shared = false, false
	return at.pods
}

// latest returns the node with its pods.
func (at *slot) latest() *Node {
	if !at.current {
		at.node, at.current, at.shared = at.node.WithPods(at.pods), true, true
	}
	return at.node
}
