// Package azuretest is a stateful stand-in for Azure on loopback, for the real SDK to call: tokens,
// compute, network and retail prices, with paging, long-running operations, ETags, stale reads and
// injected faults. It refuses what Azure refuses, such as deleting an address that is in use.
package azuretest

import (
	"cmp"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// The account that [Cloud.Config] describes.
const (
	Subscription = "11111111-2222-3333-4444-555555555555"
	Group        = "Cluster-RG"
	Region       = "westeurope"
	Secret       = "open-sesame"

	tenant = "test-tenant"
	token  = "test-token"
)

// Call is a request to Resource Manager or to the price list. Path is lower-case.
type Call struct {
	Method, Path, Query, IfMatch string
}

// Write reports whether the call asks for a change.
func (c Call) Write() bool { return c.Method != http.MethodGet }

// Fault is an answer in place of the right one.
type Fault struct {
	// Status 0 drops the connection, as a timeout would.
	Status        int
	Code, Message string
	RetryAfter    int
	// Lands carries out the request all the same.
	Lands bool
}

// Cloud is one subscription. It is safe for concurrent use.
type Cloud struct {
	URL    string
	caFile string

	mu        sync.Mutex
	calls     []Call
	intercept func(Call) *Fault
	pageSize  int
	serial    int
	lag       int
	replies   map[string]*replay

	sets       map[string]*ScaleSet
	machines   map[string]*Machine
	operations map[string]*operation
	lost       []string
	network    network
}

type reply struct {
	status int
	body   any
	// operation makes the reply the start of a long-running one.
	operation *operation
}

// replay is the last answer to a read, and how many more times it is to be given.
type replay struct {
	reply
	times int
}

type operation struct {
	done          bool
	code, message string
	set           *ScaleSet
	deletes       []*Machine
}

// request is a call with its path in lower case and its body read.
type request struct {
	*http.Request
	path string
	body []byte
}

// Isolate removes the variables that could point a test at a real account. Call it from TestMain.
func Isolate() {
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		prefix, _, _ := strings.Cut(name, "_")
		if slices.Contains([]string{"AZURE", "ARM", "HOSTED", "MSAL", "LOCATION"}, prefix) {
			os.Unsetenv(name)
		}
	}
}

// Start serves an empty subscription, but for the security group "nodes", until the test ends.
func Start(t testing.TB) *Cloud {
	t.Helper()
	c := &Cloud{
		pageSize: 100, replies: map[string]*replay{}, sets: map[string]*ScaleSet{},
		machines: map[string]*Machine{}, operations: map[string]*operation{}, network: newNetwork(),
	}
	server := httptest.NewUnstartedServer(c)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	c.URL, c.caFile = server.URL, filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(c.caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	c.Put(t, NetworkID(Group, "networkSecurityGroups/nodes"), `{"properties": {"securityRules": []}}`)
	return c
}

// Settings are keys of azure.json.
type Settings map[string]any

// Config writes an azure.json whose every endpoint is this cloud, and returns its path.
func (c *Cloud) Config(t testing.TB, extra Settings) string {
	t.Helper()
	settings := Settings{
		"resourceManagerEndpoint": c.URL, "activeDirectoryEndpoint": c.URL, "retailPricesEndpoint": c.URL + pricesPath,
		"trustedCAFile": c.caFile, "useInstanceMetadata": false,
		"tenantId": tenant, "aadClientId": "test-client", "aadClientSecret": Secret,
		"subscriptionId": Subscription, "resourceGroup": Group, "location": Region,
		"vnetName": "vnet", "subnetName": "nodes", "securityGroupName": "nodes", "routeTableName": "pods",
	}
	maps.Copy(settings, extra)
	path := filepath.Join(t.TempDir(), "azure.json")
	if err := os.WriteFile(path, encode(settings), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func (c *Cloud) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

// Intercept shows every later call to a function, which may use the cloud and may return a fault.
func (c *Cloud) Intercept(f func(Call) *Fault) { c.locked(func() { c.intercept = f }) }

// Fail answers every later call that matches with the fault.
func (c *Cloud) Fail(match func(Call) bool, fault Fault) {
	c.Intercept(func(call Call) *Fault {
		if match(call) {
			return &fault
		}
		return nil
	})
}

// SetPageSize changes the length of pages from 100.
func (c *Cloud) SetPageSize(n int) { c.locked(func() { c.pageSize = n }) }

// Lag makes each read of compute resources repeat its old answer this many times after a write.
func (c *Cloud) Lag(reads int) { c.locked(func() { c.lag = reads }) }

// TakeCalls returns the calls since it was last asked, or those of them that match.
func (c *Cloud) TakeCalls(match ...func(Call) bool) (calls []Call) {
	c.locked(func() { calls, c.calls = c.calls, nil })
	for _, keep := range match {
		calls = slices.DeleteFunc(calls, func(call Call) bool { return !keep(call) })
	}
	return calls
}

func (c *Cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path, "/"+tenant+"/") {
		c.send(w, c.signIn(r))
		return
	}
	body, _ := io.ReadAll(r.Body) // A short body fails to decode.
	call := Call{r.Method, strings.ToLower(r.URL.Path), r.URL.RawQuery, r.Header.Get("If-Match")}
	var intercept func(Call) *Fault
	c.locked(func() { c.calls, intercept = append(c.calls, call), c.intercept })
	var fault *Fault
	if intercept != nil {
		fault = intercept(call)
	}
	var answer reply
	if fault == nil || fault.Lands {
		c.locked(func() { answer = c.answer(request{r, call.Path, body}) })
	}
	if fault != nil {
		if fault.Status == 0 {
			panic(http.ErrAbortHandler)
		}
		if fault.Status == http.StatusTooManyRequests {
			w.Header().Set("Retry-After", strconv.Itoa(fault.RetryAfter))
		}
		answer = refuse(fault.Status, fault.Code, "%s", fault.Message)
	}
	c.send(w, answer)
}

func (c *Cloud) send(w http.ResponseWriter, answer reply) {
	if answer.operation != nil {
		c.locked(func() {
			path := "/operations/" + strconv.Itoa(c.next())
			c.operations[path] = answer.operation
			w.Header().Set("Azure-AsyncOperation", c.URL+path)
		})
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(answer.status)
	if answer.body != nil {
		_, _ = w.Write(encode(answer.body)) // The client may have gone.
	}
}

func (c *Cloud) signIn(r *http.Request) reply {
	base := c.URL + "/" + tenant
	switch {
	case r.Method == http.MethodGet:
		return ok(Settings{"issuer": base + "/v2.0", "token_endpoint": base + "/oauth2/v2.0/token", "authorization_endpoint": base + "/oauth2/v2.0/authorize"})
	case r.FormValue("client_secret") != Secret && r.FormValue("client_assertion") == "":
		return reply{status: http.StatusUnauthorized, body: Settings{"error": "invalid_client"}}
	}
	return ok(Settings{"access_token": token, "token_type": "Bearer", "expires_in": 3600})
}

// answer encodes its reply, so that nothing of the state is read outside the lock.
func (c *Cloud) answer(r request) reply {
	compute, key := strings.Contains(r.path, "/microsoft.compute/virtualmachine"), r.path+"?"+r.URL.RawQuery
	if old := c.replies[key]; r.Method == http.MethodGet && old != nil && old.times > 0 {
		old.times--
		return old.reply
	}
	answer := c.route(r)
	if answer.body != nil {
		answer.body = json.RawMessage(encode(answer.body))
	}
	switch {
	case !compute || c.lag == 0:
	case r.Method == http.MethodGet:
		c.replies[key] = &replay{reply: answer}
	default:
		for _, old := range c.replies {
			old.times = c.lag
		}
	}
	return answer
}

func (c *Cloud) route(r request) reply {
	rest, known := strings.CutPrefix(r.path, "/subscriptions/"+Subscription+"/")
	switch {
	case r.path == pricesPath:
		return c.prices(r)
	case r.Header.Get("Authorization") != "Bearer "+token:
		return refuse(http.StatusUnauthorized, "InvalidAuthenticationToken", "no valid token")
	case c.operations[r.path] != nil:
		return c.operations[r.path].status()
	case !known:
		return refuse(http.StatusNotFound, "SubscriptionNotFound", "no such subscription")
	case rest == "providers/microsoft.compute":
		return zoneMappings()
	case rest == "providers/microsoft.compute/virtualmachinescalesets":
		return c.listGroup(r, "", "virtualmachinescalesets", false)
	case rest == "providers/microsoft.compute/skus":
		return page(c, r, sizes())
	case strings.HasPrefix(rest, "providers/microsoft.network/"):
		return c.serveNetwork(r, "", strings.Split(rest, "/")[2:])
	}
	parts := strings.Split(rest, "/")
	if len(parts) < 5 || parts[0] != "resourcegroups" {
		return refuse(http.StatusBadRequest, "InvalidResourceType", "%s is not served", r.path)
	}
	if parts[3] == "microsoft.compute" {
		return c.serveCompute(r, parts[1], parts[4:])
	}
	return c.serveNetwork(r, parts[1], parts[4:])
}

func (op *operation) status() reply {
	switch {
	case !op.done:
		return ok(Settings{"status": "InProgress"})
	case op.code != "":
		return ok(Settings{"status": "Failed", "error": Settings{"code": op.code, "message": op.message}})
	}
	return ok(Settings{"status": "Succeeded"})
}

func (c *Cloud) next() int {
	c.serial++
	return c.serial
}

func (c *Cloud) etag() string { return fmt.Sprintf(`W/"%d"`, c.next()) }

// conflict checks a write's conditions against a resource's etag, which is "" if it does not exist.
func (r request) conflict(etag string) *reply {
	if match := r.Header.Get("If-Match"); match != "" && match != etag || r.Header.Get("If-None-Match") == "*" && etag != "" {
		return new(refuse(http.StatusPreconditionFailed, "PreconditionFailed", "the etag is %s", cmp.Or(etag, "absent")))
	}
	return nil
}

func ok(body any) reply { return reply{status: http.StatusOK, body: body} }

func refuse(status int, code, format string, args ...any) reply {
	return reply{status: status, body: Settings{"error": Settings{"code": code, "message": fmt.Sprintf(format, args...)}}}
}

func notFound(r request) reply {
	return refuse(http.StatusNotFound, "ResourceNotFound", "%s was not found", r.path)
}

func page[T any](c *Cloud, r request, items []T) reply {
	query := r.URL.Query()
	start, _ := strconv.Atoi(query.Get("$skiptoken")) // The first page has none.
	start = min(start, len(items))
	end := min(start+c.pageSize, len(items))
	body := Settings{"value": items[start:end]}
	if end < len(items) {
		query.Set("$skiptoken", strconv.Itoa(end))
		body["nextLink"] = c.URL + r.URL.Path + "?" + query.Encode()
	}
	return ok(body)
}

func encode(value any) []byte {
	if raw, ok := value.(json.RawMessage); ok {
		return raw
	}
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}
