"""The tests that run on every emulated platform: each family of kernels, files and pipelines."""

# All tests of a file, or those that are named.
CHOSEN = {
    "ops/test_corners.py": "",
    "ops/test_ufuncs.py": """
        ufunc_on_corners casts integers_compare_exactly where_clip_and_round small_whole_powers
        every_float16_is_read_rounded_and_written_as_in_numpy the_channels_of_an_image_are_read_apart
    """,
    "ops/test_accuracy.py": """
        function_is_within_its_bound function_of_two_is_within_its_bound power_is_within_its_bound
        integers_divide_exactly
    """,
    "ops/test_special.py": "the_exact_corners fma_rounds_once",
    "ops/test_complex.py": "elementary_functions_on_corners arithmetic_gives_numpys_bits",
    "graph/test_arrays.py": """
        reductions_over_any_axes reductions_of_each_dtype reductions_that_are_cut_into_chunks
        reading_and_writing_through_index_arrays take products
    """,
    "ops/test_routines.py": "scans_along_each_axis scans_of_each_dtype",
    "ops/test_convolutions.py": "each_kind_of_tile bias_residual_and_activation_are_done_in_the_same_pass",
    "ops/test_random.py": """
        a_draw_is_threefry_of_its_positions a_seed_gives_the_same_bits_on_every_device uniform_and_out
        a_lazy_draw_has_numpys_bits_and_leaves_its_state
    """,
    "ops/test_bulk_draws.py": "",
    "ops/test_vectorize_arithmetic.py": "a_kernel_gives_pythons_bits so_do_loops",
    "core/test_strips.py": "random_chains_agree_with_numpy casts_agree_with_numpy the_maths_functions_need_no_compiler",
    "core/test_unfused.py": "casts extremes_of_zeros_and_nans programs_give_numpys_bits threads_share_large_nodes",
    "core/test_scatters.py": "threads_share_long_rows forms_of_rows",
    "core/test_masks.py": "any_byte_but_zero_is_true threads_share_a_selection",
    "runtime/test_processes.py": "sums_do_not_depend_on_the_thread_count",
    "io/test_files.py": """
        ordinary_npy_files_load_and_are_saved_as_numpy_saves_them ordinary_zarr_arrays_load_and_save any_slice_of_a_file
        an_older_file_survives_a_failed_save
    """,
    "io/test_pipelines.py": """
        map_keeps_order_over_a_refilled_buffer_of_changing_size run_mirrors_subfolders_and_reads_npy_zarr_and_images
        an_item_larger_than_the_limit_is_cut a_killed_run_resumes_in_another_process
    """,
}


def node_ids(chosen: dict[str, str]) -> tuple[str, ...]:
    return tuple(
        f"tests/{file}{test}"
        for file, names in chosen.items()
        for test in [f"::test_{each}" for each in names.split()] or [""]
    )


TESTS = node_ids(CHOSEN)
