package main

import (
	"fmt"
	"os"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"
)

// inventory stands in for a cloud's API. It is a file, so the provider keeps no state of its own.
type inventory struct {
	Pools []*pool `json:"pools"`
}

type pool struct {
	Name        string            `json:"name"`
	CPU         resource.Quantity `json:"cpu"`
	Memory      resource.Quantity `json:"memory"`
	HourlyPrice float64           `json:"hourlyPrice,omitempty"`
	Options     map[string]string `json:"options,omitempty"`
	Hosts       []*host           `json:"hosts"`
}

type host struct {
	Name  string `json:"name"`
	Power power  `json:"power"`
	// Hold is why an operator wants the host kept on.
	Hold string `json:"hold,omitempty"`
}

type power string

const (
	stopped  power = "stopped"
	booting  power = "booting"
	running  power = "running"
	stopping power = "stopping"
)

// id is what the host's kubelet is given as --provider-id.
func (h *host) id() string { return "rack://" + h.Name }

func (p *pool) with(power power) (hosts []*host) {
	for _, h := range p.Hosts {
		if h.Power == power {
			hosts = append(hosts, h)
		}
	}
	return hosts
}

func (p *pool) target() int { return len(p.with(booting)) + len(p.with(running)) }

func setPower(hosts []*host, to power) {
	for _, h := range hosts {
		h.Power = to
	}
}

func load(path string) (*inventory, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var all inventory
	if err := yaml.UnmarshalStrict(data, &all); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for i, p := range all.Pools {
		if p == nil || p.Name == "" || slices.ContainsFunc(p.Hosts, func(h *host) bool { return h == nil || h.Name == "" }) {
			return nil, fmt.Errorf("%s: pools[%d]: the pool and each of its hosts need a name", path, i)
		}
	}
	return &all, nil
}

// save replaces the file in one step, so that no reader sees half of it.
func (all *inventory) save(path string) error {
	data, err := yaml.Marshal(all)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
