package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/davit/davit/provider"
)

var definition = provider.Definition{
	Name: "rack",
	New: func(_ context.Context, config provider.Config) (provider.Provider, error) {
		if _, err := load(config.CloudConfig); err != nil {
			return nil, fmt.Errorf("--cloud-config must name an inventory: %w", err)
		}
		return &rack{path: config.CloudConfig}, nil
	},
}

type rack struct {
	path string
	// writing is needed because different groups are written at once, and they share the file.
	writing sync.Mutex
}

func (r *rack) Groups(context.Context) ([]provider.Group, error) {
	all, err := load(r.path)
	if err != nil {
		return nil, err
	}
	var groups []provider.Group
	for _, p := range all.Pools {
		groups = append(groups, describe(p))
	}
	return groups, nil
}

var states = map[power]provider.State{booting: provider.Creating, running: provider.Running, stopping: provider.Deleting}

// describe reports a fault in the group's Err, so that the other groups carry on.
func describe(p *pool) provider.Group {
	g := provider.Group{ID: p.Name, Max: len(p.Hosts), Target: p.target(), Template: &corev1.Node{}}
	g.Template.Labels = map[string]string{corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64", "example.com/pool": p.Name}
	g.Template.Status.Capacity = corev1.ResourceList{corev1.ResourceCPU: p.CPU, corev1.ResourceMemory: p.Memory, corev1.ResourcePods: resource.MustParse("110")}
	g.Template.Status.Allocatable = g.Template.Status.Capacity.DeepCopy()
	if p.HourlyPrice > 0 {
		g.Price = &provider.Price{Hourly: p.HourlyPrice, Source: "the rack inventory"}
	}
	for key, value := range p.Options {
		g.Err = errors.Join(g.Err, g.Options.Set(key, value))
	}
	for _, h := range p.Hosts {
		if state, on := states[h.Power]; on {
			g.Instances = append(g.Instances, provider.Instance{ID: h.id(), State: state})
		} else if h.Power != stopped {
			g.Err = errors.Join(g.Err, fmt.Errorf("host %s has the unknown power %q", h.Name, h.Power))
		}
	}
	return g
}

// change reads a pool afresh, and saves it unless edit fails.
func (r *rack) change(name string, edit func(*pool) error) error {
	r.writing.Lock()
	defer r.writing.Unlock()
	all, err := load(r.path)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(all.Pools, func(p *pool) bool { return p.Name == name })
	if i < 0 {
		return fmt.Errorf("%w: there is no pool %q", provider.ErrRefused, name)
	}
	if err := edit(all.Pools[i]); err != nil {
		return err
	}
	return all.save(r.path)
}

func (r *rack) Grow(_ context.Context, group string, from, to int) error {
	return r.change(group, func(p *pool) error {
		spare := p.with(stopped)
		switch {
		case to <= from || to > len(p.Hosts):
			return fmt.Errorf("%w: cannot grow from %d to %d of %d hosts", provider.ErrRefused, from, to, len(p.Hosts))
		case p.target() != from:
			return provider.ErrConflict
		case len(spare) < to-from:
			return fmt.Errorf("%w: some hosts are still stopping", provider.ErrOutOfCapacity)
		}
		setPower(spare[:to-from], booting)
		return nil
	})
}

func (r *rack) Withdraw(_ context.Context, group string, from, to int) error {
	return r.change(group, func(p *pool) error {
		switch {
		case to < 0 || to >= from:
			return fmt.Errorf("%w: cannot withdraw from %d to %d", provider.ErrRefused, from, to)
		case p.target() != from || len(p.with(running)) > to:
			return provider.ErrConflict
		}
		setPower(p.with(booting)[:from-to], stopping)
		return nil
	})
}

func (r *rack) Remove(_ context.Context, group string, machines []provider.Machine) error {
	return r.change(group, func(p *pool) error {
		for _, m := range machines {
			i := slices.IndexFunc(p.Hosts, func(h *host) bool { return h.id() == m.ID })
			if i < 0 {
				return fmt.Errorf("%w: %s is not in pool %s", provider.ErrRefused, m.ID, group)
			}
			if p.Hosts[i].Power != stopped {
				p.Hosts[i].Power = stopping
			}
		}
		return nil
	})
}
