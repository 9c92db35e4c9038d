/* Vulkan frames whose contents are known. The arguments are a mode, and optionally a number of frames. There is a window if
   DISPLAY is set. Frame n has a scene of n % 3 + 1 squares, and a dispatch of five times as many groups. */
#include <pthread.h>
#include "vk.h"

enum { SLOW_STEPS = 3000 };
static const char *mode;
static VkCommandBuffer first, second, inner[2];

static int is(const char *name) { return !strcmp(mode, name); }

static long now_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void draw(Gpu *gpu, VkCommandBuffer buffer, int way, int subpass, int squares, int steps) {
    if (!squares) return;
    vkCmdBindPipeline(buffer, VK_PIPELINE_BIND_POINT_GRAPHICS, gpu->pipelines[way][subpass]);
    vkCmdPushConstants(buffer, gpu->layout, VK_SHADER_STAGE_FRAGMENT_BIT, 0, 4, &steps);
    for (int square = 0; square < squares; square++) vkCmdDraw(buffer, 6, 1, 0, 0);
}

static void begin_pass(Gpu *gpu, VkCommandBuffer buffer, int way, const char *label) {
    VkRenderPassBeginInfo info = INFO(RENDER_PASS_BEGIN_INFO, .renderPass = gpu->passes[way], .framebuffer = gpu->framebuffers[way], .renderArea = AREA);
    barrier(buffer);
    push_label(buffer, label);
    vkCmdBeginRenderPass(buffer, &info, VK_SUBPASS_CONTENTS_INLINE);
}

static void end_pass(VkCommandBuffer buffer) { vkCmdEndRenderPass(buffer), end_label(buffer); }

static void pass(Gpu *gpu, VkCommandBuffer buffer, int way, const char *label, int squares, int steps) {
    begin_pass(gpu, buffer, way, label);
    draw(gpu, buffer, way, 0, squares, steps);
    end_pass(buffer);
}

static void dispatch(Gpu *gpu, VkCommandBuffer buffer, const char *label, int groups, int rows) {
    push_label(buffer, label);
    vkCmdBindPipeline(buffer, VK_PIPELINE_BIND_POINT_COMPUTE, gpu->groups);
    vkCmdDispatch(buffer, groups, rows, 1);
    end_label(buffer);
}

static void finish(Gpu *gpu, VkCommandBuffer buffer) {
    CHECK(vkEndCommandBuffer(buffer));
    submit(gpu->queues[0], 1, &buffer, gpu->fence);
    await_fence(gpu);
}

static void plain(Gpu *gpu, int way, int squares) {
    begin(first, VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT, NULL);
    pass(gpu, first, way, "scene", squares, 1);
    dispatch(gpu, first, "physics", 5 * squares, 1);
    finish(gpu, first);
}

/* Constants come before any pipeline is bound: before the pass, and in frames of three squares before the dispatch too. */
static void early_state(Gpu *gpu, int squares) {
    begin(first, 0, NULL);
    if (squares < 3) dispatch(gpu, first, "physics", 5 * squares, 1);
    vkCmdPushConstants(first, gpu->layout, VK_SHADER_STAGE_FRAGMENT_BIT, 0, 4, &(int){1});
    if (squares == 3) dispatch(gpu, first, "physics", 5 * squares, 1);
    begin_pass(gpu, first, PLAIN, "scene");
    vkCmdBindPipeline(first, VK_PIPELINE_BIND_POINT_GRAPHICS, gpu->pipelines[PLAIN][0]);
    vkCmdDraw(first, 6, squares, 0, 0);
    end_pass(first);
    finish(gpu, first);
}

/* Nothing orders the two writes. */
static void hazard(Gpu *gpu) {
    begin(first, 0, NULL);
    vkCmdFillBuffer(first, gpu->readback, 0, 4, 1);
    dispatch(gpu, first, "physics", 1, 1);
    vkCmdFillBuffer(first, gpu->readback, 0, 4, 2);
    finish(gpu, first);
}

/* One square is inline, and the others are in a second subpass. Buffers that are `shared` are executed once for each square. */
static void secondary(Gpu *gpu, int squares, int shared) {
    VkCommandBufferUsageFlags flags = shared ? VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT : 0;
    VkCommandBufferInheritanceInfo outside = INFO(COMMAND_BUFFER_INHERITANCE_INFO), within = outside;
    within.renderPass = gpu->passes[TWO_SUBPASSES], within.subpass = 1;
    begin(inner[0], flags | VK_COMMAND_BUFFER_USAGE_RENDER_PASS_CONTINUE_BIT, &within);
    draw(gpu, inner[0], TWO_SUBPASSES, 1, shared ? 1 : squares - 1, 1);
    CHECK(vkEndCommandBuffer(inner[0]));
    begin(inner[1], flags, &outside);
    dispatch(gpu, inner[1], "physics", shared ? 5 : 5 * squares, 1);
    CHECK(vkEndCommandBuffer(inner[1]));
    begin(first, 0, NULL);
    begin_pass(gpu, first, TWO_SUBPASSES, "scene");
    draw(gpu, first, TWO_SUBPASSES, 0, 1, 1);
    vkCmdNextSubpass(first, VK_SUBPASS_CONTENTS_SECONDARY_COMMAND_BUFFERS);
    for (int run = 0; run < (shared ? squares : 1); run++) vkCmdExecuteCommands(first, 1, &inner[0]);
    end_pass(first);
    vkCmdExecuteCommands(first, shared ? squares : 1, (VkCommandBuffer[]){inner[1], inner[1], inner[1]});
    finish(gpu, first);
}

/* One buffer, recorded once, runs for each square: twice within a batch, and then again while that may be pending. */
static void reused(Gpu *gpu, int frame, int squares) {
    if (frame == 0) {
        begin(first, VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT, NULL);
        pass(gpu, first, PLAIN, "scene", 1, 1);
        dispatch(gpu, first, "physics", 5, 1);
        CHECK(vkEndCommandBuffer(first));
    }
    submit(gpu->queues[0], squares > 1 ? 2 : 1, (VkCommandBuffer[]){first, first}, VK_NULL_HANDLE);
    if (squares > 2) submit(gpu->queues[0], 1, &first, VK_NULL_HANDLE);
}

/* The scene is suspended at the end of one buffer, and resumed in the next. */
static void dynamic(Gpu *gpu, int squares) {
    VkRenderingAttachmentInfo target = INFO(RENDERING_ATTACHMENT_INFO, .imageView = gpu->view, .imageLayout = VK_IMAGE_LAYOUT_GENERAL);
    VkRenderingInfo info = INFO(RENDERING_INFO, .flags = VK_RENDERING_SUSPENDING_BIT, .renderArea = AREA, .layerCount = 1,
                                .colorAttachmentCount = 1, .pColorAttachments = &target);
    begin(first, 0, NULL);
    barrier(first);
    push_label(first, "scene");
    vkCmdBeginRendering(first, &info);
    draw(gpu, first, DYNAMIC, 0, 1, 1);
    vkCmdEndRendering(first);
    end_label(first);
    CHECK(vkEndCommandBuffer(first));
    begin(second, 0, NULL);
    info.flags = VK_RENDERING_RESUMING_BIT;
    vkCmdBeginRendering(second, &info);
    draw(gpu, second, DYNAMIC, 0, squares - 1, 1);
    vkCmdEndRendering(second);
    dispatch(gpu, second, "physics", 5 * squares, 1);
    CHECK(vkEndCommandBuffer(second));
    VkCommandBufferSubmitInfo both[] = {INFO(COMMAND_BUFFER_SUBMIT_INFO, .commandBuffer = first), INFO(COMMAND_BUFFER_SUBMIT_INFO, .commandBuffer = second)};
    CHECK(vkQueueSubmit2(gpu->queues[0], 1, &(VkSubmitInfo2)INFO(SUBMIT_INFO_2, .commandBufferInfoCount = 2, .pCommandBufferInfos = both), gpu->fence));
    await_fence(gpu);
}

/* The dispatch goes to a second queue. */
static void two_queues(Gpu *gpu, int squares) {
    begin(second, 0, NULL);
    dispatch(gpu, second, "physics", 5 * squares, 1);
    CHECK(vkEndCommandBuffer(second));
    submit(gpu->queues[1], 1, &second, VK_NULL_HANDLE);
    CHECK(vkQueueWaitIdle(gpu->queues[1]));
    begin(first, 0, NULL);
    pass(gpu, first, PLAIN, "scene", squares, 1);
    finish(gpu, first);
}

/* Frames of two squares count samples within their pass, and those of three count vertices around it. */
static void own_queries(Gpu *gpu, int squares) {
    if (squares == 1) return plain(gpu, PLAIN, 1);
    VkQueryPoolCreateInfo info = INFO(QUERY_POOL_CREATE_INFO, .queryType = squares == 2 ? VK_QUERY_TYPE_OCCLUSION : VK_QUERY_TYPE_PIPELINE_STATISTICS,
                                      .queryCount = 1, .pipelineStatistics = VK_QUERY_PIPELINE_STATISTIC_INPUT_ASSEMBLY_VERTICES_BIT);
    VkQueryPool pool;
    uint32_t result;
    CHECK(vkCreateQueryPool(gpu->device, &info, NULL, &pool));
    begin(first, 0, NULL);
    vkCmdResetQueryPool(first, pool, 0, 1);
    if (squares == 3) vkCmdBeginQuery(first, pool, 0, 0);
    begin_pass(gpu, first, PLAIN, "scene");
    draw(gpu, first, PLAIN, 0, squares - 1, 1);
    if (squares == 2) vkCmdBeginQuery(first, pool, 0, VK_QUERY_CONTROL_PRECISE_BIT);
    draw(gpu, first, PLAIN, 0, 1, 1);
    if (squares == 2) vkCmdEndQuery(first, pool, 0);
    end_pass(first);
    if (squares == 3) vkCmdEndQuery(first, pool, 0);
    dispatch(gpu, first, "physics", 5 * squares, 1);
    finish(gpu, first);
    CHECK(vkGetQueryPoolResults(gpu->device, pool, 0, 1, 4, &result, 4, VK_QUERY_RESULT_WAIT_BIT));
    printf("%u ", result);
    vkDestroyQueryPool(gpu->device, pool, NULL);
}

/* The GPU cannot begin any of these submits until the last has been made. */
static void held_back(Gpu *gpu, int count) {
    VkSemaphoreTypeCreateInfo kind = INFO(SEMAPHORE_TYPE_CREATE_INFO, .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE);
    VkTimelineSemaphoreSubmitInfo value = INFO(TIMELINE_SEMAPHORE_SUBMIT_INFO, .waitSemaphoreValueCount = 1, .pWaitSemaphoreValues = &(uint64_t){1});
    VkSemaphore gate;
    CHECK(vkCreateSemaphore(gpu->device, &(VkSemaphoreCreateInfo)INFO(SEMAPHORE_CREATE_INFO, .pNext = &kind), NULL, &gate));
    begin(first, VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT, NULL);
    dispatch(gpu, first, "physics", 5, 1);
    CHECK(vkEndCommandBuffer(first));
    VkSubmitInfo batch = INFO(SUBMIT_INFO, .pNext = &value, .waitSemaphoreCount = 1, .pWaitSemaphores = &gate, .commandBufferCount = 1, .pCommandBuffers = &first,
                              .pWaitDstStageMask = &(VkPipelineStageFlags){VK_PIPELINE_STAGE_ALL_COMMANDS_BIT});
    while (count--) CHECK(vkQueueSubmit(gpu->queues[0], 1, &batch, VK_NULL_HANDLE));
    CHECK(vkSignalSemaphore(gpu->device, &(VkSemaphoreSignalInfo)INFO(SEMAPHORE_SIGNAL_INFO, .semaphore = gate, .value = 1)));
    CHECK(vkQueueWaitIdle(gpu->queues[0]));
    vkDestroySemaphore(gpu->device, gate, NULL);
}

FN void *load_material(void *gpu) {
    for (long end = now_ns(CLOCK_THREAD_CPUTIME_ID) + 300000000; now_ns(CLOCK_THREAD_CPUTIME_ID) < end;)
        vkDestroyPipeline(((Gpu *)gpu)->device, create_pipeline(gpu, PLAIN, 0), NULL);
    return NULL;
}

FN void *find_paths(void *unused) {
    SPIN_FOR(300);
    return NULL;
}

/* Three passes, and one planted cause: in each frame for "slow", and else in frame 15. */
static void planted(Gpu *gpu, int frame) {
    pthread_t loader;
    if (frame == 15 && is("compile")) load_material(gpu);
    if (frame == 15 && is("compile-elsewhere")) pthread_create(&loader, NULL, load_material, gpu), pthread_join(loader, NULL);
    if (frame == 15 && is("cpu")) find_paths(NULL);
    if (frame == 15 && is("cpu-elsewhere")) pthread_create(&loader, NULL, find_paths, NULL), pthread_join(loader, NULL);
    if (is("paced")) usleep(41000);
    begin(first, 0, NULL);
    pass(gpu, first, PLAIN, "sky", 1, 1);
    push_label(first, "lights");
    pass(gpu, first, PLAIN, "shadows", is("slow") ? 2 : frame == 15 && is("spike") ? 10 : 0, SLOW_STEPS);
    end_label(first);
    pass(gpu, first, PLAIN, "scene", 1, 20);
    finish(gpu, first);
}

/* Prints the CPU time of this thread for a frame of so many passes, in nanoseconds. */
static void cost(Gpu *gpu, int frames, int passes) {
    long start = 0;
    for (int frame = -frames / 10; frame < frames; frame++) {
        if (frame == 0) start = now_ns(CLOCK_THREAD_CPUTIME_ID);
        begin(first, VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT, NULL);
        for (int count = 0; count < passes; count++) pass(gpu, first, PLAIN, "scene", 1, 0);
        CHECK(vkEndCommandBuffer(first));
        submit(gpu->queues[0], 1, &first, VK_NULL_HANDLE);
        show(gpu);
    }
    printf("%ld\n", (now_ns(CLOCK_THREAD_CPUTIME_ID) - start) / frames);
}

static void frame_of_mode(Gpu *gpu, int frame) {
    int squares = frame % 3 + 1;
    if (is("resized") && frame % 4 == 3) vkDeviceWaitIdle(gpu->device), create_swapchain(gpu);
    if (is("secondary") || is("shared")) secondary(gpu, squares, is("shared"));
    else if (is("reused") || is("reused-queues")) reused(gpu, frame, squares);
    else if (is("hazard")) hazard(gpu);
    else if (is("early")) early_state(gpu, squares);
    else if (is("dynamic")) dynamic(gpu, squares);
    else if (is("queues")) two_queues(gpu, squares);
    else if (is("queries")) own_queries(gpu, squares);
    else if (is("held")) held_back(gpu, 100);
    else if (is("compute")) begin(first, 0, NULL), dispatch(gpu, first, "small", 5, 1), dispatch(gpu, first, "large", 1000, 400), finish(gpu, first);
    else if (strstr("slow spike compile-elsewhere cpu-elsewhere paced", mode)) planted(gpu, frame);
    else plain(gpu, is("multiview") ? MULTIVIEW : PLAIN, squares);
}

/* `extra` is the number of passes for "cost". For "devices", it says whether a second device is to come and go in frame 1. */
static void run(int frames, int extra) {
    Gpu gpu = {0};
    open_device(&gpu, 1 + (is("queues") || is("reused-queues")), is("queries"));
    first = allocate(&gpu, VK_COMMAND_BUFFER_LEVEL_PRIMARY), second = allocate(&gpu, VK_COMMAND_BUFFER_LEVEL_PRIMARY);
    inner[0] = allocate(&gpu, VK_COMMAND_BUFFER_LEVEL_SECONDARY), inner[1] = allocate(&gpu, VK_COMMAND_BUFFER_LEVEL_SECONDARY);
    /* The driver compiles a shader when it first runs, which is to be before the first frame. */
    plain(&gpu, PLAIN, 1);
    if (surface) show(&gpu);
    if (is("cost")) cost(&gpu, frames, extra), frames = 0;
    for (int frame = 0; frame < frames; frame++) {
        if (is("outlive") && frame == 10) puts("drawing"), fflush(stdout), getchar();
        frame_of_mode(&gpu, frame);
        if (surface) show(&gpu);
        if (is("devices") && frame == 0 && extra) {
            VkCommandBuffer own = first;
            run(frames, 0);
            first = own;
        }
    }
    printf("pixels %08x, calibration %s\n", hash_pixels(&gpu), vkGetDeviceProcAddr(gpu.device, "vkGetCalibratedTimestampsEXT") ? "enabled" : "absent");
    close_device(&gpu);
}

int main(int count, char **arguments) {
    mode = arguments[1];
    open_instance(getenv("DISPLAY") != NULL);
    run(count > 2 ? atoi(arguments[2]) : 12, count > 3 ? atoi(arguments[3]) : 1);
    if (surface) vkDestroySurfaceKHR(instance, surface, NULL);
    vkDestroyInstance(instance, NULL);
}
