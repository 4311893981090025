// NVIDIA's driver loads this into each CUDA process, through CUDA_INJECTION64_PATH. It tells `kernpatch record`
// of each new kind of launch, and sends the memory of those that are wanted. session.py has the protocol.
// The few types are declared here, since CUPTI's headers must match the toolkit's to the minor version.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

typedef uint64_t u64;
typedef struct { int exit; const char *api; const void *arguments; const int *result; const char *symbol; } Call;
typedef struct { void *context, *stream; const struct { unsigned id; size_t size; const char *cubin; } *module; } Resource;
typedef struct { unsigned grid[3], block[3], shared; } Shape;
typedef struct { void *function; Shape shape; void *stream, **parameters, **extra; } Launch;
typedef struct { const struct { Shape shape; void *stream; } *config; void *function, **parameters, **extra; } LaunchEx;

enum { DRIVER = 1, RESOURCE = 3, MODULE_LOADED = 6 };
enum { LAUNCH = 307, LAUNCH_PTSZ = 442, COOPERATIVE = 477, COOPERATIVE_PTSZ = 478, GRAPH = 514, GRAPH_PTSZ = 515 };
enum { LAUNCH_EX = 652, LAUNCH_EX_PTSZ = 653 };
enum { INVALID_VALUE = 1, NOT_READY = 600, RELAXED = 2, RANGE_START = 11, RANGE_SIZE = 12, POOL = 17 };
enum { NO_MORE_OF_KERNEL = -1, NO_MORE_OF_SHAPE = -2 };
enum { MOST_PARAMETERS = 256, LAYOUTS = 64, MOST_RANGES = 4096, SCANNED = 64 << 10, PATIENCE = 30 };
enum { SETTLED = 1 << 16, NOTES = 1 << 16 };

#define DRIVER_FUNCTIONS(F) \
  F(cuFuncGetParamInfo, void *, size_t, size_t *, size_t *) \
  F(cuKernelGetFunction, void **, void *) \
  F(cuFuncGetModule, void **, void *) \
  F(cuModuleGetGlobal_v2, u64 *, size_t *, void *, const char *) \
  F(cuPointerGetAttributes, unsigned, const int *, void **, u64) \
  F(cuMemGetAddressRange_v2, u64 *, size_t *, u64) \
  F(cuMemcpyAsync, u64, u64, size_t, void *) \
  F(cuStreamQuery, void *) \
  F(cuStreamSynchronize, void *) \
  F(cuStreamIsCapturing, void *, int *) \
  F(cuThreadExchangeStreamCaptureMode, int *)
#define DECLARE(name, ...) static int (*name)(__VA_ARGS__);
DRIVER_FUNCTIONS(DECLARE)

// The arguments' buffers come first, so that what only looks like a pointer cannot use up their room.
typedef enum { SHALLOW, AGAIN, DEEP } Pass;
typedef struct { u64 id; int count; unsigned short offsets[MOST_PARAMETERS], sizes[MOST_PARAMETERS]; } Layout;
typedef struct { u64 start, size; int exact; } Range;
typedef struct { int channel, count; long long room; void *stream; Range ranges[MOST_RANGES]; } Capture;

static struct sockaddr_un server = {AF_UNIX};
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static u64 settled[SETTLED];  // hashes of what is not to be asked about again; one that is pushed out is asked again
static struct { u64 start, size, order; } notes[NOTES];
static u64 modules;
static char **variables;
static size_t variable_count;
static __thread Capture *pending;  // between the start of a launch call and its end

static u64 hash(u64 seed, const void *data, size_t size) {
  for (size_t at = 0; at < size; at += 8) {
    u64 word = 0;
    memcpy(&word, (const char *)data + at, size - at < 8 ? size - at : 8);
    seed = (seed ^ word) * 0x9E3779B97F4A7C15u;
    seed ^= seed >> 29;
  }
  return seed;
}

static int is_settled(u64 key) { return __atomic_load_n(&settled[key % SETTLED], __ATOMIC_RELAXED) == key; }
static void settle(u64 key) { __atomic_store_n(&settled[key % SETTLED], key, __ATOMIC_RELAXED); }
static int may_be_address(u64 word) { return word >> 32 && !(word >> 56); }

static void put(int channel, const void *data, size_t size) {
  while (size) {
    ssize_t sent = send(channel, data, size, MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    if (sent > 0) data = (const char *)data + sent, size -= sent;
  }
}

static void say(int channel, const char *format, ...) {
  char *text;
  va_list values;
  va_start(values, format);
  int size = vasprintf(&text, format, values);
  va_end(values);
  if (size < 0) return;
  put(channel, text, size);
  free(text);
}

static int dial(void) {
  int channel = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  connect(channel, (struct sockaddr *)&server, sizeof server);  // if this fails, so does all else, silently
  return channel;
}

static void notice(const char *what) {
  int channel = dial();
  say(channel, "{\"notice\": \"%s\"}\n", what);
  close(channel);
}

// An allocator that hands out parts of its blocks says how large each part is.
void kernpatch_allocated(u64 start, u64 size) {
  static u64 order;
  u64 at = hash(0, &start, 8) % NOTES;
  pthread_mutex_lock(&lock);
  notes[at].start = start, notes[at].size = size, notes[at].order = ++order;
  pthread_mutex_unlock(&lock);
}

static Range range_at(u64 address) {
  u64 start = 0, mapped = 0, newest = 0;
  size_t size = 0, mapped_size = 0;
  void *pool = NULL;
  if (cuPointerGetAttributes(3, (int[]){RANGE_START, RANGE_SIZE, POOL}, (void *[]){&start, &size, &pool}, address) || !size)
    return (Range){0};
  if (size >> 32 && !cuMemGetAddressRange_v2(&mapped, &mapped_size, address))  // addresses that are only reserved
    start = mapped, size = mapped_size;
  Range found = {start, size, pool != NULL};
  pthread_mutex_lock(&lock);
  for (int at = 0; at < NOTES; at++)
    if (notes[at].order > newest && address - notes[at].start < notes[at].size && notes[at].start >= start &&
        notes[at].start + notes[at].size <= start + size)
      newest = notes[at].order, found = (Range){notes[at].start, notes[at].size, 1};
  pthread_mutex_unlock(&lock);
  return found;
}

// A copy would wait for ever behind a kernel that itself waits for the host.
static const char *drained(void *stream) {
  int status;
  for (time_t start = time(NULL); (status = cuStreamQuery(stream)) == NOT_READY; usleep(50))
    if (time(NULL) - start > PATIENCE) return "its stream was still busy after 30 s";
  return status ? "its stream has failed" : NULL;
}

static char *fetched(Capture *capture, u64 start, u64 size) {
  char *data = malloc(size + 1);
  if (data && !cuMemcpyAsync((u64)data, start, size, capture->stream) && !cuStreamSynchronize(capture->stream))
    return data;
  free(data);
  return NULL;
}

static void follow(Capture *capture, const char *data, size_t size, Pass pass);

static void reach(Capture *capture, u64 address, Pass pass) {
  Range range = range_at(address);
  if (!range.size) range = range_at(address - 1);  // the end of a buffer
  int known = 0;
  for (int at = 0; at < capture->count; at++) known |= capture->ranges[at].start == range.start;
  if (!range.size || (known && pass != AGAIN) || capture->count == MOST_RANGES) return;
  u64 offset = (address - range.start) & ~7ull, scanned = range.size - offset < SCANNED ? range.size - offset : SCANNED;
  if (!known && (long long)range.size > capture->room) {
    say(capture->channel, "{\"missed\": %llu, \"size\": %llu}\n", range.start, range.size);
    return;
  }
  char *data = known ? fetched(capture, range.start + offset, scanned) : fetched(capture, range.start, range.size);
  if (!data) return;
  if (!known) {
    capture->room -= range.size;
    capture->ranges[capture->count++] = range;
    say(capture->channel, "{\"memory\": %llu, \"exact\": %d, \"bytes\": %llu}\n", range.start, range.exact, range.size);
    put(capture->channel, data, range.size);
  }
  if (pass != SHALLOW) follow(capture, data + (known ? 0 : offset), scanned, DEEP);
  free(data);
}

static void follow(Capture *capture, const char *data, size_t size, Pass pass) {
  for (size_t at = 0; at + 8 <= size; at += 8) {
    u64 word;
    memcpy(&word, data + at, 8);
    if (may_be_address(word)) reach(capture, word, pass);
  }
}

static void note_variables(const char *cubin, size_t size) {
  const Elf64_Ehdr *head = (const void *)cubin;
  if (size < sizeof *head || memcmp(cubin, ELFMAG, SELFMAG) || head->e_shoff + head->e_shnum * sizeof(Elf64_Shdr) > size) return;
  const Elf64_Shdr *sections = (const void *)(cubin + head->e_shoff);
  pthread_mutex_lock(&lock);
  for (const Elf64_Shdr *table = sections; table < sections + head->e_shnum; table++) {
    const Elf64_Sym *symbols = (const void *)(cubin + table->sh_offset);
    for (size_t at = 0; table->sh_type == SHT_SYMTAB && at < table->sh_size / sizeof *symbols; at++) {
      const char *name = cubin + sections[table->sh_link].sh_offset + symbols[at].st_name;
      int kind = ELF64_ST_TYPE(symbols[at].st_info);
      if (kind == STT_FUNC || kind == STT_SECTION || !symbols[at].st_size || *name == '$' || *name == '.') continue;
      if (!(variable_count & (variable_count - 1))) variables = realloc(variables, (2 * variable_count + 1) * sizeof *variables);
      variables[variable_count++] = strdup(name);
    }
  }
  pthread_mutex_unlock(&lock);
}

static void send_variables(Capture *capture, void *function) {
  void *module;
  if (cuFuncGetModule(&module, function)) return;
  for (size_t at = 0;; at++) {
    pthread_mutex_lock(&lock);
    const char *name = at < variable_count ? variables[at] : NULL;
    pthread_mutex_unlock(&lock);
    u64 start;
    size_t size;
    char *data;
    if (!name) return;
    if (cuModuleGetGlobal_v2(&start, &size, module, name) || (long long)size > capture->room) continue;
    if (!(data = fetched(capture, start, size))) continue;
    capture->room -= size;
    say(capture->channel, "{\"variable\": \"%s\", \"bytes\": %zu}\n", name, size);
    put(capture->channel, data, size);
    follow(capture, data, size < SCANNED ? size : SCANNED, DEEP);
    free(data);
  }
}

static const char *packed_arguments(void **extra) {
  for (; extra && extra[0]; extra += 2)
    if (extra[0] == (void *)1) return extra[1];
  return NULL;
}

static long long answer(int channel) {
  long long room = NO_MORE_OF_KERNEL;
  ssize_t size;
  while ((size = recv(channel, &room, 8, MSG_WAITALL)) < 0 && errno == EINTR) continue;
  return size == 8 ? room : NO_MORE_OF_KERNEL;
}

// Gives whether the driver does not tell. Asking takes as long as a launch.
static int ask_layout(Layout *layout, void **function) {
  size_t offset, size;
  int status = cuFuncGetParamInfo(*function, 0, &offset, &size);
  if (status > INVALID_VALUE) cuKernelGetFunction(function, *function);  // the runtime passes a kernel, not a function
  for (layout->count = 0; layout->count < MOST_PARAMETERS; layout->count++) {
    if ((status = cuFuncGetParamInfo(*function, layout->count, &offset, &size))) break;
    layout->offsets[layout->count] = offset, layout->sizes[layout->count] = size;
  }
  return status > INVALID_VALUE;
}

static const char *argument(const Launch *launch, const Layout *layout, int at) {
  return launch->parameters ? launch->parameters[at] : packed_arguments(launch->extra) + layout->offsets[at];
}

// Equal for launches that differ only in their addresses.
static u64 key_of(u64 key, const Launch *launch, const Layout *layout) {
  for (int at = 0; at < layout->count; at++)
    for (size_t from = 0, size = layout->sizes[at]; from < size; from += 8) {
      u64 word = 0;
      memcpy(&word, argument(launch, layout, at) + from, size - from < 8 ? size - from : 8);
      if (may_be_address(word) && (word >> 40 || word % 16 == 0)) word = 1;
      key = hash(key, &word, 8);
    }
  return key;
}

static void begin(const char *name, Launch launch) {
  static __thread Layout layouts[LAYOUTS];
  u64 kernel = hash(1, name, strlen(name)), shape = hash(kernel, &launch.shape, sizeof launch.shape);
  if (is_settled(kernel) || is_settled(shape)) return;
  // A handle may come to stand for another function when a module is loaded.
  u64 id = hash(kernel + __atomic_load_n(&modules, __ATOMIC_RELAXED), &launch.function, 8), key = ~shape;
  Layout *layout = &layouts[id % LAYOUTS];
  int given = launch.parameters || packed_arguments(launch.extra), captured = 0, untold = 0;
  if (layout->id == id && (given || !layout->count) && is_settled(key_of(shape, &launch, layout))) return;
  cuStreamIsCapturing(launch.stream, &captured);
  if (!captured) {
    untold = ask_layout(layout, &launch.function);
    layout->id = id;
    if (!given && layout->count) return;  // the driver refuses that
    key = key_of(shape, &launch, layout);
  }
  if (is_settled(key)) return;
  settle(key);
  int channel = dial(), mode = RELAXED;  // or a copy would spoil another thread's capture
  const unsigned *g = launch.shape.grid, *b = launch.shape.block;
  say(channel, "{\"launch\": \"%s\", \"grid\": [%u, %u, %u], \"block\": [%u, %u, %u], \"shared\": %u, \"key\": \"%llx\", \"captured\": %d}\n",
      name, g[0], g[1], g[2], b[0], b[1], b[2], launch.shape.shared, key, captured);
  long long room = answer(channel);
  if (room < 0) settle(room == NO_MORE_OF_KERNEL ? kernel : shape);
  if (room <= 0 || !(pending = calloc(1, sizeof *pending))) {
    close(channel);
    return;
  }
  pending->channel = channel, pending->room = room, pending->stream = launch.stream;
  cuThreadExchangeStreamCaptureMode(&mode);
  const char *problem = untold ? "the driver does not tell its parameters" : drained(launch.stream);
  if (problem) say(channel, "{\"problem\": \"%s\"}\n", problem);
  for (int at = 0; !problem && at < layout->count; at++) {
    say(channel, "{\"parameter\": %d, \"bytes\": %d}\n", at, layout->sizes[at]);
    put(channel, argument(&launch, layout, at), layout->sizes[at]);
    follow(pending, argument(&launch, layout, at), layout->sizes[at], SHALLOW);
  }
  if (!problem) send_variables(pending, launch.function);
  for (int at = 0; !problem && at < layout->count; at++)
    follow(pending, argument(&launch, layout, at), layout->sizes[at], AGAIN);
  cuThreadExchangeStreamCaptureMode(&mode);
}

static void finish(Capture *capture, int status) {
  int mode = RELAXED;
  cuThreadExchangeStreamCaptureMode(&mode);
  const char *problem = status ? "the driver refused the launch" : drained(capture->stream);
  for (Range *range = capture->ranges; !problem && range < capture->ranges + capture->count; range++) {
    char *data = fetched(capture, range->start, range->size);
    if (!data) problem = "its memory could not be read afterwards";
    if (!data) break;
    say(capture->channel, "{\"result\": %llu, \"bytes\": %llu}\n", range->start, range->size);
    put(capture->channel, data, range->size);
    free(data);
  }
  cuThreadExchangeStreamCaptureMode(&mode);
  say(capture->channel, problem ? "{\"problem\": \"%s\"}\n" : "{\"done\": 1}\n", problem);
  answer(capture->channel);  // so that the next question finds this launch counted
  close(capture->channel);
  free(capture);
}

static void called(void *unused, int domain, unsigned id, const void *data) {
  const Call *call = data;
  if (domain == RESOURCE) {
    const Resource *loaded = data;
    __atomic_add_fetch(&modules, 1, __ATOMIC_RELAXED);
    note_variables(loaded->module->cubin, loaded->module->size);
  } else if (id == GRAPH || id == GRAPH_PTSZ) {
    if (!is_settled(GRAPH)) settle(GRAPH), notice("graph");
  } else if (call->exit) {
    if (pending) finish(pending, *call->result);
    pending = NULL;
  } else if (call->symbol) {
    const Launch *plain = call->arguments;
    const LaunchEx *ex = call->arguments;
    int extended = id == LAUNCH_EX || id == LAUNCH_EX_PTSZ, cooperative = id == COOPERATIVE || id == COOPERATIVE_PTSZ;
    if (extended && !ex->config) return;
    Launch launch = extended ? (Launch){ex->function, ex->config->shape, ex->config->stream, ex->parameters, ex->extra}
                             : (Launch){plain->function, plain->shape, plain->stream, plain->parameters, cooperative ? NULL : plain->extra};
    if (!launch.stream && (id == LAUNCH_PTSZ || id == COOPERATIVE_PTSZ || id == LAUNCH_EX_PTSZ)) launch.stream = (void *)2;
    begin(call->symbol, launch);
  }
}

// A copy that the program has loaded comes first: two would fight over the driver.
static void *cupti(void) {
  void *found = dlopen("libcupti.so.13", RTLD_NOW | RTLD_NOLOAD);
  if (!found) found = dlopen("libcupti.so.12", RTLD_NOW | RTLD_NOLOAD);
  return found || !getenv("KERNPATCH_CUPTI") ? found : dlopen(getenv("KERNPATCH_CUPTI"), RTLD_NOW);
}

static const char *subscribe(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *library = cupti(), *subscriber;
#define FIND(name, ...) if (!driver || !(name = dlsym(driver, #name))) return "old driver";
  DRIVER_FUNCTIONS(FIND)
  if (!library) return "no CUPTI";
  int (*join)(void **, void *, void *) = dlsym(library, "cuptiSubscribe");
  int (*enable)(unsigned, void *, int, unsigned) = dlsym(library, "cuptiEnableCallback");
  if (!join || !enable || join(&subscriber, called, NULL)) return "CUPTI refused";
  const unsigned ids[] = {LAUNCH, LAUNCH_PTSZ, COOPERATIVE, COOPERATIVE_PTSZ, LAUNCH_EX, LAUNCH_EX_PTSZ, GRAPH, GRAPH_PTSZ};
  for (size_t at = 0; at < sizeof ids / sizeof *ids; at++) enable(1, subscriber, DRIVER, ids[at]);
  enable(1, subscriber, RESOURCE, MODULE_LOADED);
  return "started";
}

int InitializeInjection(void) {
  const char *path = getenv("KERNPATCH_RECORDER");
  if (!path || *server.sun_path) return 1;
  strncpy(server.sun_path, path, sizeof server.sun_path - 1);
  notice(subscribe());
  return 1;
}
