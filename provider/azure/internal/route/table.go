package route

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v9"

	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/config"
)

// gatherTime is how long a change waits for others to share its write.
const gatherTime = 500 * time.Millisecond

// edit is one caller's change. If it fails, it leaves the routes as they were.
type edit struct {
	apply func([]*armnetwork.Route) ([]*armnetwork.Route, error)
	err   error
}

type batch struct {
	edits []*edit
	done  chan struct{}
}

// table reads the route table and writes it in batches.
type table struct {
	client *client.Client
	config *config.Config

	writing sync.Mutex
	mu      sync.Mutex
	open    *batch
}

// read returns a new, empty table if there is none.
func (t *table) read(ctx context.Context) (armnetwork.RouteTable, error) {
	got, err := t.client.RouteTables.Get(ctx, t.config.RouteTableResourceGroup, t.config.RouteTableName, nil)
	table := got.RouteTable
	if client.IsNotFound(err) {
		table, err = armnetwork.RouteTable{Location: new(t.config.Location)}, nil
		client.MergeTags(&table.Tags, t.config.Tags())
	}
	if table.Properties == nil {
		table.Properties = &armnetwork.RouteTablePropertiesFormat{}
	}
	return table, client.Wrap(err, "reading route table %s", t.config.RouteTableName)
}

// change joins the open batch, or opens one and writes it for everybody.
func (t *table) change(ctx context.Context, apply func([]*armnetwork.Route) ([]*armnetwork.Route, error)) error {
	e := &edit{apply: apply}
	if t.client.HoldsWrites() { // A dry run tells each change to its own caller.
		t.writing.Lock()
		defer t.writing.Unlock()
		err := t.write(ctx, []*edit{e})
		return cmp.Or(e.err, err)
	}
	t.mu.Lock()
	first := t.open == nil
	if first {
		t.open = &batch{done: make(chan struct{})}
	}
	b := t.open
	b.edits = append(b.edits, e)
	t.mu.Unlock()
	if first {
		t.flush(ctx, b)
	}
	<-b.done
	return e.err
}

func (t *table) flush(ctx context.Context, b *batch) {
	defer close(b.done)
	err := client.Sleep(ctx, gatherTime)
	t.writing.Lock()
	defer t.writing.Unlock()
	t.mu.Lock()
	t.open = nil
	t.mu.Unlock()
	if err == nil {
		err = client.Redo(func() error { return t.write(ctx, b.edits) })
	}
	for _, e := range b.edits {
		if e.err == nil {
			e.err = err
		}
	}
}

func (t *table) write(ctx context.Context, edits []*edit) error {
	table, err := t.read(ctx)
	if err != nil {
		return err
	}
	before := slices.Clone(table.Properties.Routes)
	for _, e := range edits {
		var routes []*armnetwork.Route
		if routes, e.err = e.apply(table.Properties.Routes); e.err == nil {
			table.Properties.Routes = routes
		}
	}
	if slices.Equal(before, table.Properties.Routes) {
		return nil
	}
	_, err = client.Put(ctx, table.Etag, func(ctx context.Context) (*runtime.Poller[armnetwork.RouteTablesClientCreateOrUpdateResponse], error) {
		return t.client.RouteTables.BeginCreateOrUpdate(ctx, t.config.RouteTableResourceGroup, t.config.RouteTableName, table, nil)
	})
	return client.Wrap(err, "writing route table %s", t.config.RouteTableName)
}
