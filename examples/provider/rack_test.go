package main

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/providertest"
)

// newRack works on a copy of the sample inventory.
func newRack(t *testing.T) *rack {
	path := filepath.Join(t.TempDir(), "inventory.yaml")
	data, err := os.ReadFile("inventory.yaml")
	if err == nil {
		err = os.WriteFile(path, data, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	p, err := definition.New(t.Context(), provider.Config{CloudConfig: path})
	if err != nil {
		t.Fatal(err)
	}
	return p.(*rack)
}

func TestConformance(t *testing.T) {
	r := newRack(t)
	providertest.Run(t, providertest.Subject{
		Provider:  r,
		Group:     "general",
		Bystander: "storage",
		Overrides: map[string]provider.Options{"general": {ScaleDownUnneededTime: new(30 * time.Minute)}},
		Boot: func(context.Context) error {
			return r.change("general", func(p *pool) error {
				setPower(p.with(booting), running)
				setPower(p.with(stopping), stopped)
				return nil
			})
		},
	})
}

func TestOnlyAHostOnHoldIsKept(t *testing.T) {
	for id, want := range map[string]string{"rack://r2-01": "the host is on hold: its disks are being rebuilt", "rack://r1-01": ""} {
		if got, err := newRack(t).VetoRemoval(t.Context(), "", provider.Node{ProviderID: id}); got != want || err != nil {
			t.Errorf("%s: got %q and %v, want %q", id, got, err, want)
		}
	}
}

func TestATemplateGainsItsNICsOnce(t *testing.T) {
	r, node := newRack(t), describe(&pool{}).Template
	first, second := r.ProcessTemplate("", node), r.ProcessTemplate("", node)
	if nics := node.Status.Allocatable[fastNIC]; first == "" || second != "" || nics.Value() != 2 {
		t.Errorf("reasons %q and %q, with %s NICs", first, second, &nics)
	}
}
