/* A Vulkan layer that makes the driver below it look like another, as DRIVER says:
     plain      nothing but another name, which all modes have
     counters   VK_KHR_performance_query, after its specification, whose rules it enforces
     locked     the same, but somebody else has the lock
     silent     the same, but no query other than a timestamp ever completes
     lost       the device is lost at the twelfth submit
     bare       no pipeline statistics, no precise occlusion, no calibrated timestamps
     picky      it lists pipeline statistics, but refuses a device with them
     queues     two queues, which share the real one
     display    an image is free only every 50 ms
     frozen     the twentieth present never returns, and says so
   It serves one device, and one thread. Its counters count the commands that are recorded within a query. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <vulkan/vk_layer.h>

#define REQUIRE(rule) ((rule) ? (void)0 : (printf("broken rule: %s\n", #rule), fflush(stdout), abort()))
#define NEXT(name) ((PFN_##name)next_of_device(device, #name))
#define COUNT(array) (sizeof array / sizeof *array)

enum { DRAWS, GROUPS, BUSY, CYCLES, TOO_WIDE, QUERIES = 4096 };
/* CYCLES needs the same hardware as DRAWS, and so a second pass. */
static const struct { const char *name, *group; int unit, scope, storage; } COUNTERS[] = {
    {"draws", "front end", VK_PERFORMANCE_COUNTER_UNIT_GENERIC_KHR, VK_PERFORMANCE_COUNTER_SCOPE_COMMAND_KHR, VK_PERFORMANCE_COUNTER_STORAGE_UINT32_KHR},
    {"groups", "front end", VK_PERFORMANCE_COUNTER_UNIT_GENERIC_KHR, VK_PERFORMANCE_COUNTER_SCOPE_RENDER_PASS_KHR, VK_PERFORMANCE_COUNTER_STORAGE_FLOAT64_KHR},
    {"busy", "shaders", VK_PERFORMANCE_COUNTER_UNIT_PERCENTAGE_KHR, VK_PERFORMANCE_COUNTER_SCOPE_COMMAND_KHR, VK_PERFORMANCE_COUNTER_STORAGE_FLOAT32_KHR},
    {"cycles", "shaders", VK_PERFORMANCE_COUNTER_UNIT_CYCLES_KHR, VK_PERFORMANCE_COUNTER_SCOPE_COMMAND_KHR, VK_PERFORMANCE_COUNTER_STORAGE_UINT64_KHR},
    {"whole", "shaders", VK_PERFORMANCE_COUNTER_UNIT_GENERIC_KHR, VK_PERFORMANCE_COUNTER_SCOPE_COMMAND_BUFFER_KHR, VK_PERFORMANCE_COUNTER_STORAGE_INT64_KHR}};

static PFN_vkGetInstanceProcAddr next_of_instance;
static PFN_vkGetDeviceProcAddr next_of_device;
/* Once the instance exists, the loader would answer with the top of the chain. */
#define OF_INSTANCE(each) each(vkCreateDevice) each(vkEnumerateDeviceExtensionProperties) each(vkGetPhysicalDeviceFeatures) \
    each(vkGetPhysicalDeviceProperties) each(vkGetPhysicalDeviceFeatures2) each(vkGetPhysicalDeviceQueueFamilyProperties)
#define DECLARE(name) static PFN_##name next_##name;
#define LOOK_UP(name) next_##name = (PFN_##name)next_of_instance(*created, #name);
OF_INSTANCE(DECLARE)
static VkDevice device;
static VkQueue real_queue;
/* A dispatchable object starts with the loader's pointer. */
static void *second_queue;
static int has_extension, has_lock, submits, in_pass;
static VkQueryPool counting_pool, silent_pools[64];
static uint32_t chosen[COUNT(COUNTERS)], chosen_count, silent_count;
static struct { VkCommandBuffer buffer; uint32_t draws, groups; } results[QUERIES], *active;

static int is(const char *mode) { return !strcmp(getenv("DRIVER"), mode); }
static int counts(void) { return is("counters") || is("locked") || is("silent"); }
static int is_lost(void) { return is("lost") && submits >= 12; }

static void *find(const void *chain, VkStructureType kind) {
    const VkBaseInStructure *node = chain;
    while (node && node->sType != kind) node = node->pNext;
    return (void *)node;
}

static VkResult CreateInstance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *allocator, VkInstance *created) {
    VkLayerInstanceCreateInfo *link = find(info->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO);
    while (link->function != VK_LAYER_LINK_INFO) link = find(link->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO);
    next_of_instance = link->u.pLayerInfo->pfnNextGetInstanceProcAddr;
    link->u.pLayerInfo = link->u.pLayerInfo->pNext;
    VkResult result = ((PFN_vkCreateInstance)next_of_instance(NULL, "vkCreateInstance"))(info, allocator, created);
    OF_INSTANCE(LOOK_UP)
    return result;
}

static VkResult CreateDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo *info, const VkAllocationCallbacks *allocator, VkDevice *created) {
    VkLayerDeviceCreateInfo *link = find(info->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO);
    while (link->function != VK_LAYER_LINK_INFO) link = find(link->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO);
    next_of_device = link->u.pLayerInfo->pfnNextGetDeviceProcAddr;
    link->u.pLayerInfo = link->u.pLayerInfo->pNext;
    VkPhysicalDeviceFeatures2 *features = find(info->pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2);
    VkPhysicalDevicePerformanceQueryFeaturesKHR *own = find(info->pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PERFORMANCE_QUERY_FEATURES_KHR);
    REQUIRE(!is("bare") || (!features->features.pipelineStatisticsQuery && !features->features.occlusionQueryPrecise));
    REQUIRE(!own || (counts() && !own->performanceCounterMultipleQueryPools));
    for (uint32_t index = 0; index < info->enabledExtensionCount; index++) {
        has_extension |= !strcmp(info->ppEnabledExtensionNames[index], "VK_KHR_performance_query") && own && own->performanceCounterQueryPools;
        REQUIRE(!is("bare") || !strstr(info->ppEnabledExtensionNames[index], "calibrated"));
    }
    if (own) own->performanceCounterQueryPools = VK_FALSE;
    if (is("picky") && features->features.pipelineStatisticsQuery) return VK_ERROR_FEATURE_NOT_PRESENT;
    VkDeviceQueueCreateInfo one_queue = *info->pQueueCreateInfos;
    VkDeviceCreateInfo real = *info;
    one_queue.queueCount = 1, real.pQueueCreateInfos = &one_queue;
    VkResult result = next_vkCreateDevice(physical, &real, allocator, created);
    device = *created;
    return result;
}

static void DestroyDevice(VkDevice handle, const VkAllocationCallbacks *allocator) {
    REQUIRE(!has_lock);
    NEXT(vkDestroyDevice)(handle, allocator);
}

static VkResult EnumerateDeviceExtensionProperties(VkPhysicalDevice physical, const char *layer, uint32_t *count, VkExtensionProperties *out) {
    static VkExtensionProperties all[512];
    uint32_t found = COUNT(all) - 1, kept = 0;
    next_vkEnumerateDeviceExtensionProperties(physical, layer, &found, all);
    for (uint32_t index = 0; index < found; index++)
        if (!is("bare") || !strstr(all[index].extensionName, "calibrated")) all[kept++] = all[index];
    if (counts()) all[kept++] = (VkExtensionProperties){"VK_KHR_performance_query", 1};
    if (out) memcpy(out, all, (kept < *count ? kept : *count) * sizeof *all);
    *count = kept;
    return VK_SUCCESS;
}

static void GetPhysicalDeviceProperties(VkPhysicalDevice physical, VkPhysicalDeviceProperties *properties) {
    next_vkGetPhysicalDeviceProperties(physical, properties);
    strcpy(properties->deviceName, "stand-in");
}

static void GetPhysicalDeviceFeatures(VkPhysicalDevice physical, VkPhysicalDeviceFeatures *features) {
    next_vkGetPhysicalDeviceFeatures(physical, features);
    if (is("bare")) features->pipelineStatisticsQuery = features->occlusionQueryPrecise = VK_FALSE;
}

static void GetPhysicalDeviceFeatures2(VkPhysicalDevice physical, VkPhysicalDeviceFeatures2 *features) {
    next_vkGetPhysicalDeviceFeatures2(physical, features);
    VkPhysicalDevicePerformanceQueryFeaturesKHR *own = find(features->pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PERFORMANCE_QUERY_FEATURES_KHR);
    if (own) own->performanceCounterQueryPools = counts(), own->performanceCounterMultipleQueryPools = VK_FALSE;
}

static void GetPhysicalDeviceQueueFamilyProperties(VkPhysicalDevice physical, uint32_t *count, VkQueueFamilyProperties *families) {
    next_vkGetPhysicalDeviceQueueFamilyProperties(physical, count, families);
    if (families && is("queues")) families->queueCount = 2;
}

static void GetDeviceQueue(VkDevice handle, uint32_t family, uint32_t index, VkQueue *queue) {
    NEXT(vkGetDeviceQueue)(handle, family, 0, &real_queue);
    *queue = index ? (VkQueue)&second_queue : real_queue;
}

static VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *batches, VkFence fence) {
    submits++;
    return is_lost() ? VK_ERROR_DEVICE_LOST : NEXT(vkQueueSubmit)(real_queue, count, batches, fence);
}

static VkResult QueueWaitIdle(VkQueue queue) { return NEXT(vkQueueWaitIdle)(real_queue); }

static VkResult GetFenceStatus(VkDevice handle, VkFence fence) { return is_lost() ? VK_ERROR_DEVICE_LOST : NEXT(vkGetFenceStatus)(handle, fence); }

static VkResult WaitForFences(VkDevice handle, uint32_t count, const VkFence *fences, VkBool32 all, uint64_t timeout) {
    return is_lost() ? VK_ERROR_DEVICE_LOST : NEXT(vkWaitForFences)(handle, count, fences, all, timeout);
}

static VkResult AcquireNextImageKHR(VkDevice handle, VkSwapchainKHR swapchain, uint64_t timeout, VkSemaphore semaphore, VkFence fence, uint32_t *index) {
    if (is("display")) usleep(50000);
    return NEXT(vkAcquireNextImageKHR)(handle, swapchain, timeout, semaphore, fence, index);
}

static VkResult QueuePresentKHR(VkQueue queue, const VkPresentInfoKHR *info) {
    static int presents;
    VkResult result = NEXT(vkQueuePresentKHR)(real_queue, info);
    if (is("frozen") && ++presents == 20) puts("frozen"), fflush(stdout), pause();
    return result;
}

static VkResult EnumeratePhysicalDeviceQueueFamilyPerformanceQueryCountersKHR(VkPhysicalDevice physical, uint32_t family, uint32_t *count,
                                                                              VkPerformanceCounterKHR *counters, VkPerformanceCounterDescriptionKHR *texts) {
    REQUIRE(counts() && (!counters || *count == COUNT(COUNTERS)));
    for (uint32_t index = 0; counters && index < *count; index++) {
        REQUIRE(counters[index].sType == VK_STRUCTURE_TYPE_PERFORMANCE_COUNTER_KHR && texts[index].sType == VK_STRUCTURE_TYPE_PERFORMANCE_COUNTER_DESCRIPTION_KHR);
        counters[index].unit = COUNTERS[index].unit, counters[index].scope = COUNTERS[index].scope, counters[index].storage = COUNTERS[index].storage;
        strcpy(texts[index].name, COUNTERS[index].name), strcpy(texts[index].category, COUNTERS[index].group);
    }
    *count = COUNT(COUNTERS);
    return VK_SUCCESS;
}

static void GetPhysicalDeviceQueueFamilyPerformanceQueryPassesKHR(VkPhysicalDevice physical, const VkQueryPoolPerformanceCreateInfoKHR *info, uint32_t *passes) {
    int mask = 0;
    for (uint32_t index = 0; index < info->counterIndexCount; index++) mask |= 1 << info->pCounterIndices[index];
    *passes = 1 + (mask >> DRAWS & mask >> CYCLES & 1);
}

static VkResult AcquireProfilingLockKHR(VkDevice handle, const VkAcquireProfilingLockInfoKHR *info) {
    REQUIRE(has_extension && info->timeout == 0);
    has_lock = !is("locked");
    return has_lock ? VK_SUCCESS : VK_TIMEOUT;
}

static void ReleaseProfilingLockKHR(VkDevice handle) { REQUIRE(has_lock), has_lock = 0; }

static VkResult CreateQueryPool(VkDevice handle, const VkQueryPoolCreateInfo *info, const VkAllocationCallbacks *allocator, VkQueryPool *pool) {
    REQUIRE(!is("bare") || info->queryType == VK_QUERY_TYPE_TIMESTAMP);
    if (info->queryType != VK_QUERY_TYPE_PERFORMANCE_QUERY_KHR) {
        VkResult result = NEXT(vkCreateQueryPool)(handle, info, allocator, pool);
        if (is("silent") && info->queryType != VK_QUERY_TYPE_TIMESTAMP) silent_pools[silent_count++] = *pool;
        return result;
    }
    VkQueryPoolPerformanceCreateInfoKHR *counters = find(info->pNext, VK_STRUCTURE_TYPE_QUERY_POOL_PERFORMANCE_CREATE_INFO_KHR);
    uint32_t passes;
    REQUIRE(has_extension && counters && !counting_pool && info->queryCount <= QUERIES);
    GetPhysicalDeviceQueueFamilyPerformanceQueryPassesKHR(VK_NULL_HANDLE, counters, &passes);
    REQUIRE(passes == 1);
    memcpy(chosen, counters->pCounterIndices, 4 * (chosen_count = counters->counterIndexCount));
    VkQueryPoolCreateInfo unused = {VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO, .queryType = VK_QUERY_TYPE_TIMESTAMP, .queryCount = info->queryCount};
    VkResult result = NEXT(vkCreateQueryPool)(handle, &unused, allocator, pool);
    counting_pool = *pool;
    return result;
}

static int is_silent(VkQueryPool pool) {
    for (uint32_t index = 0; index < silent_count; index++)
        if (silent_pools[index] == pool) return 1;
    return 0;
}

static void CmdResetQueryPool(VkCommandBuffer buffer, VkQueryPool pool, uint32_t first, uint32_t count) {
    for (uint32_t query = first; pool == counting_pool && query < first + count; query++) REQUIRE(results[query].buffer != buffer);
    NEXT(vkCmdResetQueryPool)(buffer, pool, first, count);
}

static void CmdBeginQuery(VkCommandBuffer buffer, VkQueryPool pool, uint32_t query, VkQueryControlFlags flags) {
    if (pool != counting_pool) return is_silent(pool) ? (void)0 : NEXT(vkCmdBeginQuery)(buffer, pool, query, flags);
    REQUIRE(has_lock && !active && !in_pass);
    for (uint32_t index = 0; index < chosen_count; index++) REQUIRE(chosen[index] != TOO_WIDE);
    active = &results[query];
    active->buffer = buffer, active->draws = active->groups = 0;
}

static void CmdEndQuery(VkCommandBuffer buffer, VkQueryPool pool, uint32_t query) {
    if (pool != counting_pool) return is_silent(pool) ? (void)0 : NEXT(vkCmdEndQuery)(buffer, pool, query);
    REQUIRE(active == &results[query] && active->buffer == buffer && !in_pass);
    active = NULL;
}

static void CmdCopyQueryPoolResults(VkCommandBuffer buffer, VkQueryPool pool, uint32_t first, uint32_t count, VkBuffer to, VkDeviceSize offset,
                                    VkDeviceSize stride, VkQueryResultFlags flags) {
    REQUIRE(pool != counting_pool && !(is_silent(pool) && flags & VK_QUERY_RESULT_WAIT_BIT));
    NEXT(vkCmdCopyQueryPoolResults)(buffer, pool, first, count, to, offset, stride, flags);
}

static VkResult GetQueryPoolResults(VkDevice handle, VkQueryPool pool, uint32_t first, uint32_t count, size_t bytes, void *to, VkDeviceSize stride, VkQueryResultFlags flags) {
    if (is("plain")) return NEXT(vkGetQueryPoolResults)(handle, pool, first, count, bytes, to, stride, flags);
    VkPerformanceCounterResultKHR *out = to;
    REQUIRE(pool == counting_pool && !flags && count == 1 && stride % sizeof *out == 0 && stride >= chosen_count * sizeof *out && bytes >= stride);
    for (uint32_t index = 0; index < chosen_count; index++) {
        memset(&out[index], 0xAA, sizeof *out);
        if (chosen[index] == DRAWS) out[index].uint32 = results[first].draws;
        if (chosen[index] == GROUPS) out[index].float64 = results[first].groups;
        if (chosen[index] == BUSY) out[index].float32 = 50;
        if (chosen[index] == CYCLES) out[index].uint64 = 1ull << 40;
    }
    return is("silent") ? VK_NOT_READY : VK_SUCCESS;
}

static void CmdBeginRenderPass(VkCommandBuffer buffer, const VkRenderPassBeginInfo *info, VkSubpassContents contents) {
    in_pass = 1;
    NEXT(vkCmdBeginRenderPass)(buffer, info, contents);
}

static void CmdEndRenderPass(VkCommandBuffer buffer) {
    in_pass = 0;
    NEXT(vkCmdEndRenderPass)(buffer);
}

static void CmdExecuteCommands(VkCommandBuffer buffer, uint32_t count, const VkCommandBuffer *buffers) {
    REQUIRE(!active);
    NEXT(vkCmdExecuteCommands)(buffer, count, buffers);
}

static void CmdDraw(VkCommandBuffer buffer, uint32_t vertices, uint32_t instances, uint32_t first_vertex, uint32_t first_instance) {
    if (active) active->draws++;
    NEXT(vkCmdDraw)(buffer, vertices, instances, first_vertex, first_instance);
}

static void CmdDispatch(VkCommandBuffer buffer, uint32_t x, uint32_t y, uint32_t z) {
    if (active) active->groups += x * y * z;
    NEXT(vkCmdDispatch)(buffer, x, y, z);
}

static PFN_vkVoidFunction own_function(const char *name) {
#define OWN(function) if (!strcmp(name, "vk" #function)) return (PFN_vkVoidFunction)function;
    OWN(CreateInstance) OWN(CreateDevice) OWN(DestroyDevice) OWN(EnumerateDeviceExtensionProperties) OWN(GetPhysicalDeviceFeatures)
    OWN(GetPhysicalDeviceFeatures2) OWN(GetPhysicalDeviceQueueFamilyProperties) OWN(GetDeviceQueue) OWN(QueueSubmit) OWN(QueueWaitIdle)
    OWN(GetFenceStatus) OWN(WaitForFences) OWN(AcquireNextImageKHR) OWN(EnumeratePhysicalDeviceQueueFamilyPerformanceQueryCountersKHR)
    OWN(GetPhysicalDeviceQueueFamilyPerformanceQueryPassesKHR) OWN(AcquireProfilingLockKHR) OWN(ReleaseProfilingLockKHR) OWN(CreateQueryPool)
    OWN(CmdResetQueryPool) OWN(CmdBeginQuery) OWN(CmdEndQuery) OWN(CmdCopyQueryPoolResults) OWN(GetQueryPoolResults) OWN(CmdBeginRenderPass)
    OWN(CmdEndRenderPass) OWN(CmdExecuteCommands) OWN(CmdDraw) OWN(CmdDispatch) OWN(QueuePresentKHR) OWN(GetPhysicalDeviceProperties)
    return strcmp(name, "vkGetPhysicalDeviceFeatures2KHR") ? NULL : (PFN_vkVoidFunction)GetPhysicalDeviceFeatures2;
}

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice handle, const char *name) {
    if (!strcmp(name, "vkGetDeviceProcAddr")) return (PFN_vkVoidFunction)GetDeviceProcAddr;
    return own_function(name) ?: next_of_device(handle, name);
}

static PFN_vkVoidFunction GetInstanceProcAddr(VkInstance handle, const char *name) {
    if (!strcmp(name, "vkGetInstanceProcAddr")) return (PFN_vkVoidFunction)GetInstanceProcAddr;
    return own_function(name) ?: handle ? next_of_instance(handle, name) : NULL;
}

VkResult vkNegotiateLoaderLayerInterfaceVersion(VkNegotiateLayerInterface *interface) {
    interface->loaderLayerInterfaceVersion = 2;
    interface->pfnGetInstanceProcAddr = GetInstanceProcAddr, interface->pfnGetDeviceProcAddr = GetDeviceProcAddr;
    interface->pfnGetPhysicalDeviceProcAddr = NULL;
    return VK_SUCCESS;
}
